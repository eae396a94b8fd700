//! Valid requests of every API and version, with a few bytes changed.

use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};
use ringmill_core::batch::{BatchBuilder, Codec};
use ringmill_tests::{
    Setup,
    batches::{at, forged, plain},
    frame, now_ms, samples, seeded_rng, sized,
};

use super::LimitedBroker;

/// A frame's length, API key, version and correlation id.
const FIXED_BYTES: usize = 12;
const SENTINEL_ID: i32 = 99;

const EDGES: [&[u8]; 9] = [
    &[0],
    &[1],
    &[0x7F],
    &[0xFF],
    &[0; 4],
    &[0xFF; 4],
    &[0x80, 0, 0, 0, 0, 0, 0, 0],
    &[0x7F, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF],
    &[0xFF, 0xFF, 0xFF, 0xFF, 0x07],
];

/// Changes `bytes` from `start` on, and keeps their length.
fn mutate(rng: &mut fastrand::Rng, bytes: &mut [u8], start: usize) {
    for _ in 0..rng.usize(1..4) {
        let rest = &mut bytes[start..];
        let from = rng.usize(..rest.len());
        let rest = &mut rest[from..];
        match rng.u8(..8) {
            0 => rest.rotate_left(1),
            1 | 2 => rest[0] ^= 1 << rng.u8(..8),
            _ => rest.iter_mut().zip(rng.choice(EDGES).unwrap()).for_each(|(to, from)| *to = *from),
        }
    }
}

#[test]
fn a_mutated_request_is_answered_or_closes_its_connection() {
    // Without a limit, a mutation can validly ask for very many partitions.
    let mut capped = LimitedBroker::start_with(Setup::new().set("ringmill.max.partitions", 160));
    let topic = capped.bystander.create_topic(2);
    capped.bystander.produce(&topic, 0, plain(["v"])).unwrap();
    let sentinel = frame(0, SENTINEL_ID, &ApiVersionsRequest::default());
    let (mut rng, mut client) = (seeded_rng(), capped.broker.connect());
    let (mut answered, mut closed) = (0, 0);
    for sample in samples::all(&mut capped.bystander, &topic) {
        for _ in 0..sized(20, 1500) {
            let mut mutated = sample.frame.clone();
            mutate(&mut rng, &mut mutated, FIXED_BYTES);
            client.write(&[&mutated[..], &sentinel].concat());
            // A mutation can validly make a fetch wait for days.
            if sample.key == ApiKey::Fetch && client.is_silent() {
                client = capped.broker.connect();
                continue;
            }
            let mut next_id = || Some(i32::from_be_bytes(*client.read_frame()?.first_chunk()?));
            match next_id() {
                Some(samples::CORRELATION_ID) => {
                    assert_eq!(next_id(), Some(SENTINEL_ID), "{mutated:02x?}");
                    answered += 1;
                }
                // Only acks=0 gets no reply.
                Some(id) => assert_eq!((id, sample.key), (SENTINEL_ID, ApiKey::Produce)),
                None => {
                    client = capped.broker.connect();
                    closed += 1;
                }
            }
        }
    }
    assert!(answered > 500 && closed > 500, "{answered} answered and {closed} closed");
    capped.assert_serves();
}

#[test]
fn a_mutated_batch_with_a_good_crc_is_refused_or_stays_readable() {
    let setup = Setup::new();
    let mut capped = LimitedBroker::start_with(setup.clone());
    let (topic, mut rng) = (capped.bystander.create_topic(1), seeded_rng());
    let mut refused = 0;
    for codec in Codec::ALL {
        let (mut builder, now_ms) = (BatchBuilder::default(), now_ms());
        builder.push(now_ms, Some(b"key"), Some(&[7; 40]), &[(b"header", Some(b"value"))]);
        builder.push(now_ms + 1, None, None, &[]);
        let batch = builder.finish(codec, None);
        for _ in 0..sized(300, 10_000) {
            let mut mutated = batch.clone();
            mutate(&mut rng, &mut mutated, at::ATTRIBUTES);
            refused += capped.bystander.produce(&topic, 0, forged(mutated, 0, &[])).is_err() as u32;
        }
    }
    let accepted = capped.bystander.read_all(&topic, 0);
    assert!(refused > 100 && accepted.len() > 100, "{refused} refused, {} records", accepted.len());
    capped.assert_serves();

    // Whatever was accepted, recovery must accept too.
    capped.broker.kill();
    let broker = setup.start();
    assert!(broker.connect().read_all(&topic, 0) == accepted);
}
