use bytes::{Bytes, BytesMut};
use kafka_protocol::records::{Compression, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions};
use proptest::prelude::*;

use super::*;
use crate::{ErrorCode, LeaderEpoch, Offset, ProducerId};

const NOW: i64 = 1_000_000;

fn sample(codec: Codec) -> Bytes {
    BatchBuilder::new(codec)
        .producer(ProducerId(7), 1, 40)
        .push(NOW, Some(b"key"), Some(b"first"), &[(b"trace", Some(b"abc")), (b"flag", None)])
        .push(NOW + 5, None, Some(&[b'x'; 100_000]), &[])
        .push(NOW - 5, Some(b""), None, &[])
        .build()
}

/// The sample, changed and given a valid CRC again.
fn altered(change: impl FnOnce(&mut BatchHeader, &mut Vec<u8>)) -> Bytes {
    let bytes = sample(Codec::None);
    let (mut header, mut payload) = (first(&bytes).header, bytes[HEADER_SIZE..].to_vec());
    change(&mut header, &mut payload);
    [&header.seal(&payload)[..], &payload].concat().into()
}

fn first(bytes: &[u8]) -> Batch<'_> {
    Batch::first(bytes).unwrap().unwrap()
}

fn stored(batch: &CheckedBatch) -> Vec<u8> {
    [&batch.header_at(Offset(10), LeaderEpoch(3))[..], batch.payload()].concat()
}

fn timestamps(bytes: &[u8]) -> Vec<i64> {
    first(bytes).records().unwrap().iter().map(|record| record.unwrap().timestamp).collect()
}

fn refusal(bytes: impl Into<Bytes>, rules: Rules) -> BatchError {
    check(bytes.into(), &rules, NOW).unwrap_err()
}

#[test]
fn records_come_back_as_they_were_built_in_every_codec() {
    for codec in Codec::ALL {
        let sent = sample(codec);
        let checked = check(sent.clone(), &Rules::LENIENT, NOW).unwrap();
        assert_eq!(checked.payload().as_ptr(), sent[HEADER_SIZE..].as_ptr(), "the payload is not copied");
        let bytes = stored(&checked);
        assert_eq!(bytes[16..], sent[16..]);

        let batch = first(&bytes);
        assert!(batch.has_valid_crc());
        assert_eq!((batch.header.last_offset(), batch.header.last_sequence()), (Offset(12), 42));
        assert_eq!((batch.header.leader_epoch, batch.header.codec), (LeaderEpoch(3), codec));
        let block = batch.records().unwrap();
        let records: Vec<_> = block.iter().map(Result::unwrap).collect();
        let seen: Vec<_> = records.iter().map(|r| (r.offset.0, r.key, r.value.map(<[u8]>::len))).collect();
        assert_eq!(
            seen,
            [(10, Some(&b"key"[..]), Some(5)), (11, None, Some(100_000)), (12, Some(b""), None)]
        );
        let headers: Vec<_> = records[0].headers.clone().collect();
        assert_eq!(headers, [(&b"trace"[..], Some(&b"abc"[..])), (b"flag", None)]);
        assert_eq!(timestamps(&bytes), [NOW, NOW + 5, NOW - 5]);
    }
}

#[test]
fn another_implementation_reads_our_batches_and_we_read_its() {
    use Compression::{Gzip, Lz4, None, Snappy, Zstd};
    let plain = sample(Codec::None);
    for (codec, compression) in Codec::ALL.into_iter().zip([None, Gzip, Snappy, Lz4, Zstd]) {
        let records = RecordBatchDecoder::decode(&mut sample(codec)).unwrap().records;
        assert_eq!(records[0].value.as_deref(), Some(&b"first"[..]));
        assert_eq!((records[2].timestamp, records[2].sequence, records[2].producer_id), (NOW - 5, 42, 7));

        let mut theirs = BytesMut::new();
        RecordBatchEncoder::encode(&mut theirs, &records, &RecordEncodeOptions { version: 2, compression })
            .unwrap();
        if codec == Codec::Snappy {
            assert!(theirs[HEADER_SIZE..].starts_with(b"\x82SNAPPY"), "this covers the xerial form");
        }
        let bytes = stored(&check(theirs.freeze(), &Rules::LENIENT, NOW).unwrap());
        assert_eq!(timestamps(&bytes), timestamps(&plain));
    }
}

#[test]
fn a_partial_last_batch_is_ignored_and_garbage_ends_the_walk() {
    let one = sample(Codec::Gzip);
    let two = [&one[..], &one].concat();
    for (length, whole) in [(0, 0), (60, 0), (one.len(), 1), (two.len() - 1, 1), (two.len(), 2)] {
        assert_eq!(batches(&two[..length]).map(Result::unwrap).count(), whole);
    }
    let garbled = [&one[..], &[0; 100], &one].concat();
    assert_eq!(batches(&garbled).map(|batch| batch.is_ok()).collect::<Vec<_>>(), [true, false]);
}

#[test]
fn bad_batches_get_kafkas_errors() {
    let good = sample(Codec::None);
    let with_byte = |at: usize, byte| {
        let mut bytes = good.to_vec();
        bytes[at] = byte;
        Bytes::from(bytes)
    };
    let invalid = [
        ("nothing", Bytes::new()),
        ("a partial batch", good.slice(..100)),
        ("two batches", [&good[..], &good].concat().into()),
        ("an old format", with_byte(16, 1).slice(..30)),
        ("a base offset", with_byte(7, 1)),
        ("no records", BatchBuilder::new(Codec::None).build()),
        ("a wrong last delta", altered(|header, _| header.last_offset_delta = 5)),
        ("too few records", altered(|header, _| (header.record_count, header.last_offset_delta) = (4, 3))),
        ("too many records", altered(|header, _| (header.record_count, header.last_offset_delta) = (2, 1))),
        ("a wrong offset delta", altered(|_, payload| payload[3] = 2)),
        ("a wrong record length", altered(|_, payload| payload[0] += 2)),
        ("a control batch", altered(|header, _| header.is_control = true)),
        ("no sequence", altered(|header, _| header.base_sequence = -1)),
    ];
    for (what, bytes) in invalid {
        assert_eq!(refusal(bytes, Rules::LENIENT).code, ErrorCode::INVALID_RECORD, "{what}");
    }
    for corrupt in [with_byte(70, b'!'), with_byte(16, 3), with_byte(8, 0x80), with_byte(22, 7)] {
        assert_eq!(refusal(corrupt, Rules::LENIENT).code, ErrorCode::CORRUPT_MESSAGE);
    }
    let nobodys = altered(|header, _| (header.is_transactional, header.producer_id) = (true, None));
    assert_eq!(refusal(nobodys, Rules::LENIENT).code, ErrorCode::INVALID_RECORD);
    let old_version = Rules { allows_zstd: false, ..Rules::LENIENT };
    assert_eq!(refusal(sample(Codec::Zstd), old_version).code, ErrorCode::UNSUPPORTED_COMPRESSION_TYPE);
    let limit = |max_bytes| Rules { max_bytes, ..Rules::LENIENT };
    assert_eq!(refusal(good.clone(), limit(good.len() - 1)).code, ErrorCode::MESSAGE_TOO_LARGE);
    assert!(check(good.clone(), &limit(good.len()), NOW).is_ok());
}

#[test]
fn refused_records_are_named_up_to_a_bound() {
    let named = |error: BatchError| (error.code, error.records.iter().map(|r| r.0).collect::<Vec<_>>());
    let keyed = Rules { requires_key: true, ..Rules::LENIENT };
    assert_eq!(named(refusal(sample(Codec::Lz4), keyed)), (ErrorCode::INVALID_RECORD, vec![1]));

    let within = |ms| Rules { timestamp_before_max_ms: ms, timestamp_after_max_ms: ms, ..Rules::LENIENT };
    assert_eq!(named(refusal(sample(Codec::None), within(4))), (ErrorCode::INVALID_TIMESTAMP, vec![1, 2]));
    assert!(check(sample(Codec::None), &within(5), NOW).is_ok());

    let mut many = BatchBuilder::new(Codec::None);
    for _ in 0..1000 {
        many.push(NOW, None, None, &[]);
    }
    assert_eq!(refusal(many.build(), keyed).records.len(), 100);
}

#[test]
fn a_missing_max_timestamp_is_filled_in() {
    let checked = check(altered(|header, _| header.max_timestamp = -1), &Rules::LENIENT, NOW).unwrap();
    assert_eq!(stored(&checked)[16..], sample(Codec::None)[16..]);
    assert_eq!(checked.header().max_timestamp, NOW + 5);
}

#[test]
fn log_append_time_replaces_every_timestamp() {
    let rules = Rules { log_append_time: true, timestamp_after_max_ms: 0, ..Rules::LENIENT };
    let bytes = stored(&check(sample(Codec::Zstd), &rules, 77).unwrap());
    assert!(first(&bytes).has_valid_crc());
    assert_eq!(timestamps(&bytes), [77; 3]);
}

#[test]
fn decompression_stops_at_its_limit_and_recovers_from_a_cut_stream() {
    for codec in Codec::ALL {
        let packed = codec.compress(&[0; 10_000], Levels::DEFAULT);
        assert_eq!(codec.decompress(&packed, &mut Vec::new(), 9_999), Err(Malformed::TooLarge), "{codec}");
        let mut plain = Vec::new();
        let cut = codec.decompress(&packed[..packed.len() / 2], &mut plain, 10_000);
        assert!(cut.is_err() || plain.len() < 10_000, "{codec}");
        assert_eq!(codec.inspect(&packed, 10_000, |plain, _| plain.len()), Ok(10_000), "{codec}");
    }
}

proptest! {
    #[test]
    fn whatever_passes_the_check_can_be_read(codec in 0..5usize, at: prop::sample::Index, byte: u8) {
        let mut builder = BatchBuilder::new(Codec::ALL[codec]);
        let bytes = builder.push(1, Some(b"k"), None, &[(b"h", None)]).push(2, None, Some(b"v"), &[]).build();
        let (mut header, mut payload) = (first(&bytes).header, bytes[HEADER_SIZE..].to_vec());
        *at.get_mut(&mut payload) = byte;
        let mutated = [&header.seal(&payload)[..], &payload].concat();
        if let Ok(checked) = check(mutated.into(), &Rules::LENIENT, NOW) {
            prop_assert_eq!(timestamps(&stored(&checked)).len(), 2);
        }
    }
}

#[test]
fn a_topics_codec_replaces_the_producers() {
    for (sent, codec) in Codec::ALL.into_iter().flat_map(|sent| Codec::ALL.map(|codec| (sent, codec))) {
        let bytes =
            stored(&check(sample(sent), &Rules { codec: Some(codec), ..Rules::LENIENT }, NOW).unwrap());
        assert_eq!(bytes[16..], sample(codec)[16..], "from {sent} to {codec}");
    }
    let inflated = Rules { codec: Some(Codec::None), max_bytes: 50_000, ..Rules::LENIENT };
    assert_eq!(refusal(sample(Codec::Gzip), inflated).code, ErrorCode::MESSAGE_TOO_LARGE);
}

#[test]
fn a_higher_level_stores_fewer_bytes() {
    let text: String = (0..5000).map(|number| format!("order {} paid;", number * number % 977)).collect();
    let sent = BatchBuilder::new(Codec::None).push(NOW, None, Some(text.as_bytes()), &[]).build();
    for codec in [Codec::Gzip, Codec::Zstd] {
        let size = |gzip, zstd| {
            let rules = Rules { codec: Some(codec), levels: Levels { gzip, zstd }, ..Rules::LENIENT };
            check(sent.clone(), &rules, NOW).unwrap().header().size
        };
        assert!(size(9, 19) < size(1, -50), "{codec}");
    }
}

#[test]
fn a_reshaped_batch_reads_the_same_to_another_decoder() {
    for codec in Codec::ALL {
        let bytes = stored(&check(sample(codec), &Rules::LENIENT, NOW).unwrap());
        let (batch, decode) = (first(&bytes), |bytes: &[u8]| {
            let records = RecordBatchDecoder::decode(&mut Bytes::copy_from_slice(bytes)).unwrap().records;
            Vec::from_iter(
                records.into_iter().map(|it| (it.offset, it.timestamp, it.key, it.value, it.headers)),
            )
        });
        let (all, block) = (decode(&bytes), batch.records().unwrap());
        let shape =
            Shape::of(&batch.header).covering(Offset(3)..Offset(13)).with_delete_horizon(Some(NOW * 2));
        let widened = shape.fill(block.iter().flatten().step_by(2), Levels::DEFAULT);
        assert_eq!(decode(&widened), [all[0].clone(), all[2].clone()]);
        let header = first(&widened).header;
        assert_eq!((header.base_offset, header.end_offset(), header.codec), (Offset(3), Offset(13), codec));
        assert_eq!((header.max_timestamp, header.delete_horizon_ms()), (NOW, Some(NOW * 2)));
        assert_eq!(decode(&batch.clip(Offset(11)..Offset(12)).unwrap()), all[1..2]);
        assert_eq!(decode(&Shape::filler(Offset(0)..Offset(3), LeaderEpoch(3))), []);
    }
}

/// The sample's records, packed by `pack` and labelled with that codec.
fn packed(codec: Codec, pack: impl FnOnce(&[u8]) -> Vec<u8>) -> Bytes {
    altered(|header, payload| (header.codec, *payload) = (codec, pack(payload)))
}

#[test]
fn an_lz4_frame_that_java_cannot_read_is_refused() {
    use lz4_flex::frame::{BlockMode, FrameEncoder, FrameInfo};
    let frame = |info: FrameInfo, plain: &[u8]| {
        let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
        std::io::Write::write_all(&mut encoder, plain).unwrap();
        encoder.finish().unwrap()
    };
    let usual = |plain: &[u8]| frame(FrameInfo::new(), plain);
    let with_all = |plain: &[u8]| {
        frame(
            FrameInfo::new()
                .block_checksums(true)
                .content_checksum(true)
                .content_size(Some(plain.len() as u64)),
            plain,
        )
    };
    check(packed(Codec::Lz4, with_all), &Rules::LENIENT, NOW).unwrap();
    for (batch, why) in [
        (packed(Codec::Lz4, |it| frame(FrameInfo::new().block_mode(BlockMode::Linked), it)), "linked"),
        (packed(Codec::Lz4, |it| usual(it).strip_suffix(&[0; 4]).unwrap().into()), "no end mark"),
        (packed(Codec::Lz4, |it| [usual(&it[..9]), usual(&it[9..])].concat()), "send one frame"),
    ] {
        let error = refusal(batch, Rules::LENIENT);
        assert!(error.code == ErrorCode::INVALID_RECORD && error.message.contains(why), "{error}");
    }
}

#[test]
fn odd_forms_that_kafka_takes_are_stored_in_the_usual_one() {
    let xerial = |plain: &[u8]| {
        let block = Codec::Snappy.compress(plain, Levels::DEFAULT);
        [b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01", &(block.len() as u32).to_be_bytes()[..], &block].concat()
    };
    for (codec, batch) in [
        (Codec::Snappy, packed(Codec::Snappy, |it| [xerial(&it[..9]), xerial(&it[9..])].concat())),
        (
            Codec::Lz4,
            packed(Codec::Lz4, |it| [Codec::Lz4.compress(it, Levels::DEFAULT), vec![0; 50]].concat()),
        ),
        (
            Codec::Gzip,
            packed(Codec::Gzip, |it| [Codec::Gzip.compress(it, Levels::DEFAULT), vec![0; 50]].concat()),
        ),
    ] {
        let usual = check(sample(codec), &Rules::LENIENT, NOW).unwrap();
        assert_eq!(stored(&check(batch, &Rules::LENIENT, NOW).unwrap()), stored(&usual));
    }

    let mut numbered = BatchBuilder::new(Codec::None);
    (0..100).for_each(|_| _ = numbered.push(NOW, None, Some(b"x"), &[]));
    let (numbered, one) =
        (numbered.build(), BatchBuilder::new(Codec::None).push(NOW, None, Some(b"x"), &[]).build());
    let payload = one[HEADER_SIZE..].repeat(100);
    let unnumbered = [&first(&numbered).header.seal(&payload)[..], &payload].concat();
    let [numbered, unnumbered] =
        [numbered, unnumbered.into()].map(|it| stored(&check(it, &Rules::LENIENT, NOW).unwrap()));
    assert_eq!(unnumbered, numbered);
}
