//! Batches that decompress to more than the broker's memory.

use kafka_protocol::ResponseError::{CorruptMessage, InvalidRecord, MessageTooLarge};
use ringmill_core::batch::{Codec, HEADER_BYTES};
use ringmill_tests::{
    Topic,
    batches::{building, snappy_stream, with_payload},
    requests::{PRODUCE, appended},
};

use super::LimitedBroker;

const LZ4_HEADER_BYTES: usize = 7;
const LZ4_END_MARK_BYTES: usize = 4;

fn start() -> (LimitedBroker, Topic) {
    let mut capped = LimitedBroker::start();
    let topic = capped.bystander.create_topic_with(2, &[("max.message.bytes", "100000000")]);
    (capped, topic)
}

/// Expands to 1.25 GiB. Compressing that much would take long, so one piece is repeated.
fn bomb(codec: Codec) -> Vec<u8> {
    const PIECES: usize = 320;
    let batch = building([vec![0; 4 << 20]]).finish(codec, None);
    let piece = &batch[HEADER_BYTES..];
    let payload = match codec {
        Codec::Snappy => snappy_stream(&[piece; PIECES]),
        Codec::Lz4 => {
            let (header, rest) = piece.split_at(LZ4_HEADER_BYTES);
            let (blocks, end_mark) = rest.split_at(rest.len() - LZ4_END_MARK_BYTES);
            [header, &blocks.repeat(PIECES), end_mark].concat()
        }
        _ => piece.repeat(PIECES),
    };
    with_payload(&batch, &payload)
}

#[test]
fn a_bomb_of_any_codec_is_too_large() {
    let (mut capped, topic) = start();
    for codec in [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd] {
        assert_eq!(
            capped.bystander.produce(&topic, 0, bomb(codec)),
            Err(MessageTooLarge),
            "{codec:?}"
        );
        let honest = building([vec![0; 4 << 20]]).finish(codec, None);
        assert!(capped.bystander.produce(&topic, 0, honest).is_ok(), "{codec:?} after a bomb");
    }
    assert_eq!(capped.bystander.end_offset(&topic, 0), 4);
    capped.assert_serves();
}

#[test]
fn bombs_from_many_connections_do_not_add_up() {
    let (mut capped, topic) = start();
    let request = topic.produce([(0, bomb(Codec::Zstd))]);
    let mut clients: Vec<_> = (0..20).map(|_| capped.broker.connect()).collect();
    let sent: Vec<_> = clients.iter_mut().map(|client| client.send(PRODUCE, &request)).collect();
    for (client, pending) in clients.iter_mut().zip(sent) {
        assert_eq!(appended(&client.receive(pending)), [Err(MessageTooLarge)]);
    }
    capped.assert_serves();
}

#[test]
fn a_size_that_is_only_claimed_is_never_allocated() {
    let (mut capped, topic) = start();
    let claims: [(Codec, &[u8]); 3] = [
        // A raw block of 4 GiB.
        (Codec::Snappy, b"\xFF\xFF\xFF\xFF\x0F\x00v"),
        // Frames of one raw byte: with a window of 2 GiB, and with 2 GiB of content.
        (Codec::Zstd, b"\x28\xB5\x2F\xFD\x00\xA8\x09\x00\x00v"),
        (Codec::Zstd, b"\x28\xB5\x2F\xFD\xA0\x00\x00\x00\x80\x09\x00\x00v"),
    ];
    for (codec, payload) in claims {
        let batch = with_payload(&building(["v"]).finish(codec, None), payload);
        let result = capped.bystander.produce(&topic, 0, batch);
        assert!(
            matches!(result, Err(MessageTooLarge | InvalidRecord | CorruptMessage)),
            "{result:?}"
        );
    }
    capped.assert_serves();
}
