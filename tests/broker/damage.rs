//! Files that changed while the broker was down: reported, and never destroyed or served.

use std::{fs, path::PathBuf};

use kafka_protocol::ResponseError;
use ringmill_core::batch::Batch;
use ringmill_tests::{
    Setup, Topic, accept_loss,
    batches::{noise, plain, records},
    snapshot, wait_until,
};

const RECORDS: i64 = 35;
const RECORD_BYTES: usize = 100_000;

/// A stopped broker. Partition 0 has four segments, of ten one-record batches or fewer.
fn stored() -> (Setup, Topic, Vec<PathBuf>) {
    let setup = Setup::new().set("log.segment.bytes", 1 << 20);
    let broker = setup.start();
    let mut client = broker.connect();
    let topic = client.create_topic(2);
    for offset in 0..RECORDS {
        client.produce(&topic, 0, plain([noise(offset as u64, RECORD_BYTES)])).unwrap();
    }
    client.produce(&topic, 1, plain(["healthy"])).unwrap();
    broker.stop();
    let segments = setup.segments(&topic.name, 0);
    assert_eq!(segments.len(), 4);
    (setup, topic, segments)
}

#[test]
fn a_stray_partition_is_reported_and_kept() {
    let (other, topic, _) = stored();
    let setup = Setup::new();
    setup.start().stop();
    let name = format!("{}-1", topic.name.0);
    let stray = setup.data_dir().join(&name);
    fs::rename(other.data_dir().join(&name), &stray).unwrap();
    let before = snapshot(&stray);

    let broker = setup.start();
    broker.process.wait_for_line(&name);
    assert_eq!(snapshot(&stray), before);

    // A new topic of its name needs its place, but gets none of its records.
    broker.connect().create_topic_as(topic, 2, &[]);
    broker.stop();
    let broker = setup.start();
    broker.process.wait_for_line("-stray");
    let mut entries = fs::read_dir(setup.data_dir()).unwrap().map(|entry| entry.unwrap().path());
    let aside = entries.find(|path| path.to_str().unwrap().ends_with("-stray")).unwrap();
    assert_eq!(snapshot(&aside), before);
}

#[test]
fn a_flipped_byte_in_an_old_segment_fails_only_its_batch() {
    const DAMAGED: i64 = 14;
    let (setup, topic, segments) = stored();
    let mut bytes = fs::read(&segments[1]).unwrap();
    let batch_bytes = Batch::first(&bytes).unwrap().size();
    bytes[4 * batch_bytes + 5000] ^= 0x10;
    fs::write(&segments[1], &bytes).unwrap();

    let broker = setup.start();
    let mut client = broker.connect();
    for offset in (0..RECORDS).filter(|&offset| offset != DAMAGED) {
        let fetched = records(&client.fetch(&topic, 0, offset).unwrap());
        assert_eq!(fetched[0].offset, offset);
        for record in fetched {
            assert!(record.value.as_deref() == Some(noise(record.offset as u64, RECORD_BYTES)));
        }
    }
    let error = client.fetch(&topic, 0, DAMAGED).unwrap_err();
    assert!(matches!(error, ResponseError::CorruptMessage | ResponseError::KafkaStorageError));
    let report = broker.process.wait_for_line(&format!("offset {DAMAGED}"));
    assert!(report.contains(&format!("{}-0", topic.name.0)), "{report}");
    assert_eq!(client.produce(&topic, 0, plain(["v"])), Ok(RECORDS));
    broker.stop();
    assert!(fs::read(&segments[1]).unwrap() == bytes, "the segment was changed");
}

#[test]
fn a_shortened_old_segment_takes_only_its_partition_offline() {
    let (setup, topic, segments) = stored();
    fs::File::options().write(true).open(&segments[1]).unwrap().set_len(500_000).unwrap();
    let dir = segments[1].parent().unwrap();
    let before = snapshot(dir);

    let broker = setup.start();
    let mut client = broker.connect();
    broker.process.wait_for_line(segments[1].to_str().unwrap());
    assert_eq!(client.fetch(&topic, 0, 0), Err(ResponseError::KafkaStorageError));
    assert_eq!(client.produce(&topic, 0, plain(["v"])), Err(ResponseError::KafkaStorageError));
    assert_eq!(client.values(&topic, 1), ["healthy"]);
    broker.stop();
    assert!(snapshot(dir) == before, "the partition was changed");
}

#[test]
fn the_loss_of_the_oldest_segment_can_be_accepted() {
    let (setup, topic, segments) = stored();
    fs::remove_file(&segments[0]).unwrap();
    let broker = setup.start();
    broker.process.wait_for_line("it is missing");
    accept_loss(broker.address);
    wait_until("the partition to serve", || broker.connect().fetch(&topic, 0, 10).is_ok());
    let mut client = broker.connect();
    assert_eq!(client.fetch(&topic, 0, 9), Err(ResponseError::OffsetOutOfRange));
    assert_eq!(records(&client.fetch(&topic, 0, 10).unwrap())[0].offset, 10);
    assert_eq!(client.end_offset(&topic, 0), RECORDS);
}
