use kafka_protocol::records::RecordBatchDecoder;

use super::*;

fn rules() -> Rules {
    Rules {
        max_batch_bytes: 1 << 20,
        allow_zstd: true,
        requires_keys: false,
        timestamp_type: TimestampType::CreateTime,
        now_ms: 5000,
        allowed_timestamps: 1000..=9000,
    }
}

fn sample(codec: Codec) -> Vec<u8> {
    let mut builder = BatchBuilder::default();
    builder.push(2000, Some(b"key"), Some(&[7; 300]), &[(b"h", Some(b"v")), (b"null", None)]);
    builder.push(3000, None, None, &[]);
    builder.push(1500, Some(b""), Some(b""), &[]);
    builder.finish(codec, Some(ProducerStamp { id: ProducerId(9), epoch: 1, base_sequence: 4 }))
}

fn check(bytes: &mut [u8], rules: &Rules) -> Result<(), Rejection> {
    validate(bytes, rules, &mut Inflater::new(1 << 20))
}

/// The sample's header around other record bytes.
fn with_body(codec: Codec, body: &[u8]) -> Vec<u8> {
    let mut bytes = [&sample(codec)[..HEADER_BYTES], body].concat();
    let length = (bytes.len() - at::LEADER_EPOCH) as i32;
    put(&mut bytes, at::LENGTH, length.to_be_bytes());
    renew_crc(&mut bytes);
    bytes
}

#[test]
fn an_independent_decoder_reads_what_the_builder_wrote() {
    let records = RecordBatchDecoder::decode(&mut &sample(Codec::None)[..]).unwrap().records;
    let seen: Vec<_> = records.iter().map(|r| (r.offset, r.timestamp, r.key.as_deref())).collect();
    assert_eq!(seen, [(0, 2000, Some(&b"key"[..])), (1, 3000, None), (2, 1500, Some(b""))]);
    assert_eq!((records[0].producer_id, records[0].sequence, records[0].headers.len()), (9, 4, 2));
}

#[test]
fn every_codec_validates_and_reads_back() {
    for codec in Codec::ALL {
        let mut bytes = sample(codec);
        check(&mut bytes, &rules()).unwrap();
        assert_eq!(bytes, sample(codec));
        let mut inflater = Inflater::new(1000);
        let records = Batch::first(&bytes).unwrap().records(&mut inflater).unwrap();
        let records: Vec<_> = records.map(Result::unwrap).collect();
        assert_eq!(records.len(), 3);
        assert_eq!((records[0].value, records[1].value), (Some(&[7; 300][..]), None));
        let headers: Vec<_> = records[0].headers().collect();
        assert_eq!(headers, [(&b"h"[..], Some(&b"v"[..])), (b"null", None)]);
    }
}

#[test]
fn snappy_may_be_framed_as_java_frames_it() {
    let mut body = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec();
    for piece in sample(Codec::None)[HEADER_BYTES..].chunks(100) {
        let block = snap::raw::Encoder::new().compress_vec(piece).unwrap();
        body.extend((block.len() as u32).to_be_bytes());
        body.extend(block);
    }
    check(&mut with_body(Codec::Snappy, &body), &rules()).unwrap();
    body.pop();
    let refusal = check(&mut with_body(Codec::Snappy, &body), &rules());
    assert!(matches!(refusal, Err(Rejection::Inflate(InflateError::Corrupt(_)))));
}

#[test]
fn a_bomb_is_refused_at_the_limit_and_the_inflater_stays_usable() {
    for codec in &Codec::ALL[1..] {
        let mut builder = BatchBuilder::default();
        builder.push(2000, None, Some(&vec![0; 3 << 20]), &[]);
        let mut inflater = Inflater::new(1 << 20);
        let refusal = validate(&mut builder.finish(*codec, None), &rules(), &mut inflater);
        assert!(matches!(refusal, Err(Rejection::Inflate(InflateError::TooLarge(_)))), "{codec:?}");
        validate(&mut sample(*codec), &rules(), &mut inflater).unwrap();
    }
}

#[test]
fn a_compressed_stream_without_its_end_is_refused() {
    for codec in &Codec::ALL[1..] {
        let whole = sample(*codec);
        for cut in 1..=8 {
            let mut bytes = with_body(*codec, &whole[HEADER_BYTES..whole.len() - cut]);
            assert!(check(&mut bytes, &rules()).is_err(), "{codec:?} less {cut} bytes");
        }
    }
}

#[test]
fn a_wrong_largest_timestamp_is_corrected() {
    let mut bytes = sample(Codec::Gzip);
    put(&mut bytes, at::MAX_TIMESTAMP, NO_TIMESTAMP.to_be_bytes());
    renew_crc(&mut bytes);
    check(&mut bytes, &rules()).unwrap();
    assert_eq!(bytes, sample(Codec::Gzip));
}

#[test]
fn append_time_replaces_every_timestamp_and_lifts_the_range() {
    let mut bytes = sample(Codec::None);
    let timestamp_type = TimestampType::LogAppendTime;
    check(&mut bytes, &Rules { timestamp_type, allowed_timestamps: 0..=0, ..rules() }).unwrap();
    let batch = Batch::first(&bytes).unwrap();
    assert!(batch.crc_matches());
    let mut inflater = Inflater::new(0);
    let timestamps: Vec<_> =
        batch.records(&mut inflater).unwrap().map(|record| record.unwrap().timestamp).collect();
    assert_eq!(timestamps, [5000; 3]);
}

#[test]
fn records_out_of_range_are_named() {
    let narrow = Rules { allowed_timestamps: 1600..=2500, ..rules() };
    let refusal = check(&mut sample(Codec::Lz4), &narrow);
    let Err(Rejection::TimestampRange { records, .. }) = refusal else { panic!("{refusal:?}") };
    assert_eq!(records, [(1, 3000), (2, 1500)]);
}

#[test]
fn whatever_passes_after_random_damage_reads_back_whole() {
    let mut rng = fastrand::Rng::with_seed(1);
    let (mut inflater, mut passed) = (Inflater::new(1 << 20), 0);
    for _ in 0..20_000 {
        let mut bytes = sample(Codec::ALL[[0, 0, 0, 2, 3, 4][rng.usize(..6)]]);
        for _ in 0..rng.usize(1..4) {
            let index = rng.usize(..bytes.len());
            bytes[index] = [0, 0x7F, 0x80, 0xFF, rng.u8(..)][rng.usize(..5)];
        }
        renew_crc(&mut bytes);
        if validate(&mut bytes, &rules(), &mut inflater).is_ok() {
            let batch = Batch::first(&bytes).unwrap();
            let records = batch.records(&mut inflater).unwrap();
            assert_eq!(records.filter(Result::is_ok).count(), 3);
            passed += 1;
        }
    }
    assert!((1000..19_000).contains(&passed), "{passed} passed");
}

#[test]
fn sequences_wrap_to_zero() {
    assert_eq!(advance_sequence(i32::MAX, 1), 0);
    assert_eq!(advance_sequence(i32::MAX - 1, 5), 3);
}
