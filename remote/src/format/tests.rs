//! The golden files are never written again: a new layout gets a new version, and its own.

use std::rc::Rc;

use ringmill_core::{
    LeaderEpoch, Offset, PartitionId, ProducerId, UniqueId,
    batch::{self, Batch, BatchBuilder, Codec},
};
use ringmill_storage::{AbortedTxn, LogSnapshot};

use super::{keys::*, *};

const SEGMENT: &[u8] = include_bytes!("../../golden/v1.segment");
const PAGE: &[u8] = include_bytes!("../../golden/v1.page");
const ROOT: &[u8] = include_bytes!("../../golden/v1.manifest");

/// Three batches of one record, in two blocks.
fn segment(base: i64, version: u64) -> (Segment, Vec<u8>) {
    let mut builder = SegmentBuilder::new(Offset(base), version, 150, 0);
    for offset in base..base + 3 {
        let mut records = BatchBuilder::default();
        records.push(1000 + offset, None, Some(b"v"), &[]);
        let mut bytes = records.finish(Codec::None, None);
        batch::stamp(&mut bytes, Offset(offset), LeaderEpoch(4));
        let aborted = AbortedTxn::new(ProducerId(9), Offset(base - 1), Offset(offset));
        builder.push(&Batch::first(&bytes).unwrap(), (offset == base + 1).then_some(aborted));
    }
    builder.finish(&LogSnapshot::empty(Offset(base + 3)), 0)
}

fn part(bytes: &[u8], range: std::ops::Range<u64>) -> &[u8] {
    &bytes[range.start as usize..range.end as usize]
}

fn check(segment: &Segment, bytes: &[u8]) -> Option<Index> {
    let index = segment.decode_index(part(bytes, segment.index_range())).ok()?;
    index.blocks.iter().try_for_each(|it| it.check(part(bytes, it.range()))).ok()?;
    segment.decode_snapshot(part(bytes, segment.snapshot_range())).ok().and(Some(index))
}

fn upload_pages(manifest: &mut Manifest) -> Vec<(ObjectName, Vec<u8>)> {
    let named = manifest.pages.len().saturating_sub(1);
    for page in &mut manifest.pages[..named] {
        Rc::make_mut(page).version.get_or_insert(7);
    }
    manifest.pages.iter().filter_map(|it| Some((it.name()?, it.encode()))).collect()
}

#[test]
fn the_golden_objects_are_what_is_written_and_are_read() {
    let (all, epochs) =
        ([3, 6, 9].map(|base| segment(base, 0xabc)), vec![(LeaderEpoch(4), Offset(2))]);
    let (start, end, clean_end) = (Offset(4), Offset(12), Offset(5));
    let mut manifest = Manifest { start, end, clean_end, epochs, pages: Vec::new() };
    manifest.replace(Offset(3)..end, &all.each_ref().map(|it| it.0), 2);
    let pages = upload_pages(&mut manifest);
    assert!([&all[0].1[..], &pages[0].1, &manifest.encode()] == [SEGMENT, PAGE, ROOT]);

    let root = Root::decode(ROOT).unwrap();
    let page = Page::decode(&root.pages().next().unwrap(), PAGE).unwrap();
    assert_eq!(root.with_pages(vec![page]), Ok(manifest));
    let index = check(&all[0].0, SEGMENT).unwrap();
    let blocks = Vec::from_iter(index.blocks.iter().map(|it| (it.end.0, it.max_timestamp)));
    assert_eq!(blocks, [(5, 1004), (6, 1005)]);
    let aborts = |start, end| index.aborted_within(Offset(start)..Offset(end)).count();
    assert_eq!([aborts(0, 2), aborts(0, 3), aborts(4, 9), aborts(5, 9)], [0, 1, 1, 0]);
}

#[test]
fn names_keep_their_form() {
    let id = PartitionId { topic: UniqueId([0xf8; 16]), index: 3 };
    let writer = WriterId { generation: 2, epoch: LeaderEpoch(7), run: 1, nonce: 0xab };
    let manifest = ManifestName { writer, number: 12 };
    let (object, owner) =
        (segment(3, 0xabc).0.name(), OwnerName { generation: 2, cluster: id.topic, nonce: 0xcd });
    let metadata = MetadataName { generation: 2, number: 5, index: 60 };
    let keys = [manifest.key(id), object.key(id), owner.key(), metadata.key()];
    let expected = [
        "topics/ID/3/manifests/000002-0000000007-000001-000000ab-000000000012",
        "topics/ID/3/objects/00000000000000000003-00000000000000000006-0000000000000abc.segment",
        "cluster/owner-000002-000000cd-ID",
        "cluster/metadata-000002-000000000005-000000000060",
    ];
    assert_eq!(keys, expected.map(|it| it.replace("ID", "-Pj4-Pj4-Pj4-Pj4-Pj4-A")));
    let name = |index: usize| keys[index].rsplit('/').next().unwrap();
    assert_eq!(ManifestName::parse(name(0)), Some(manifest));
    assert_eq!(ObjectName::parse(name(1)), Some(object));
    assert_eq!(OwnerName::parse(name(2)), Some(owner));
    assert_eq!(MetadataName::parse(name(3)), Some(metadata));
}

#[test]
fn every_flipped_bit_of_a_segment_is_noticed_and_so_is_another_segment() {
    let (own, bytes) = segment(3, 1);
    for bit in 0..bytes.len() * 8 {
        let mut damaged = bytes.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert!(check(&own, &damaged).is_none(), "bit {bit}");
    }
    assert!(check(&own, &segment(3, 2).1).is_none());
}

#[test]
fn a_manifest_stays_equal_to_a_plain_list_through_any_changes() {
    let (mut rng, mut manifest) = (fastrand::Rng::with_seed(1), Manifest::default());
    let (mut expected, template) = (Vec::<Segment>::new(), segment(3, 0).0);
    for _ in 0..400 {
        let mut new = |base, end| {
            let mut segment = template;
            (segment.base, segment.end, segment.version) = (base, end, rng.u64(..));
            segment
        };
        let appended = new(manifest.end, manifest.end + 5);
        let mut merged = new(Offset(0), Offset(0));
        let first = rng.usize(..=expected.len());
        let some = first..(first + rng.usize(1..5)).min(expected.len());
        let (places, new) = match rng.u8(..8) {
            0 if !some.is_empty() => (0..some.len(), vec![]),
            1 if !some.is_empty() => {
                (merged.base, merged.end) = (expected[first].base, expected[some.end - 1].end);
                (some, vec![merged])
            }
            _ => (expected.len()..expected.len(), vec![appended]),
        };
        let old = Vec::from_iter(expected.splice(places, new.clone()));
        let ends = if old.is_empty() { &new } else { &old };
        let (before, offsets) = (manifest.clone(), ends[0].base..ends[ends.len() - 1].end);
        let dropped = manifest.replace(offsets.clone(), &new, 3);
        manifest.end = manifest.end.max(offsets.end);
        manifest.start = manifest.first_offset();
        assert!(dropped.iter().all(|it| before.names(it) && !manifest.names(it)));
        assert!(old.iter().all(|it| dropped.contains(&it.name())));
        assert!(manifest.segments().eq(&expected));
        let pages = upload_pages(&mut manifest).into_iter();
        let pages = pages.map(|(name, bytes)| Page::decode(&name, &bytes).unwrap()).collect();
        let root = Root::decode(&manifest.encode()).unwrap();
        assert_eq!(root.with_pages(pages).as_ref(), Ok(&manifest));
    }
}
