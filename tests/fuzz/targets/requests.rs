//! The encodings of Kafka's protocol and of the peers': every request and response at every version, the frames around
//! them, and the subscriptions and assignments within them.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use bytes::{Bytes, BytesMut};
use server::api::{Audience, Visitor, each_request};
use wire::consumer_protocol::{self, Assignment, Subscription};
use wire::frame::{self, RequestHeader};
use wire::{ProducerId, Request, TopicId};

use crate::rig::{Target, rows};

pub struct Codec {
    pub audience: Audience,
    recode: fn(Bytes, i16) -> bool,
    pub is_response: fn(Bytes, i16) -> bool,
}

/// By key and version.
pub static CODECS: LazyLock<BTreeMap<(i16, i16), Codec>> = LazyLock::new(|| {
    let mut codecs = Codecs(BTreeMap::new());
    each_request(&mut codecs);
    codecs.0
});

struct Codecs(BTreeMap<(i16, i16), Codec>);

impl Visitor for Codecs {
    fn visit<R: Request>(&mut self, audience: Audience) {
        let is_response = |frame, version| frame::decode_response::<R>(frame, version).is_ok();
        self.0.extend(
            R::VERSIONS.map(|it| ((R::KEY, it), Codec { audience, recode: recode::<R>, is_response })),
        );
    }
}

/// What is accepted must be written again as something that is accepted, and stays the same.
fn recode<R: Request>(body: Bytes, version: i16) -> bool {
    let Ok(request) = frame::decode_request::<R>(body, version) else { return false };
    let encode = |request: R| frame::encode_request(&request, version, 0, "");
    let once = encode(request);
    let (_, body) = RequestHeader::split(once.slice(4..)).unwrap();
    assert_eq!(encode(frame::decode_request::<R>(body, version).unwrap()), once);
    true
}

fn parse(input: &[u8]) -> bool {
    if frame::missing_bytes(input, 1 << 20).is_ok_and(|missing| missing == 0) {
        frame::take_first(&mut BytesMut::from(input));
    }
    let Ok((header, body)) = RequestHeader::split(Bytes::copy_from_slice(input)) else { return false };
    match CODECS.get(&(header.key, header.version)) {
        Some(codec) => {
            (codec.is_response)(body.clone(), header.version) | (codec.recode)(body, header.version)
        }
        None => {
            consumer_protocol::decode::<Subscription>(&body).is_ok()
                | consumer_protocol::decode::<Assignment>(&body).is_ok()
        }
    }
}

/// Frames that need no knowledge of the request. Zeros are empty arrays in the classic encoding. In the flexible one,
/// ones are, and twos hold an item.
pub fn blind_seeds(&(key, version): &(i16, i16)) -> [Vec<u8>; 6] {
    let one_item = [&[0, 2][..], &[0; 94]].concat();
    [vec![0; 96], vec![1; 96], vec![2; 400], one_item, [0, 0, 0, 1].repeat(64), [0, 0, 0, 1, 0, 0].repeat(48)]
        .map(|body| [&key.to_be_bytes()[..], &version.to_be_bytes(), &[0; 6], &body].concat())
}

pub fn target() -> Target {
    let mut seeds = Vec::from_iter(CODECS.keys().chain([&(-1, 0)]).flat_map(blind_seeds));
    for row in rows::all(TopicId::ZERO, (ProducerId(1), 0)) {
        seeds.extend(row.versions.map(|version| (row.encode)(version)[4..].to_vec()));
    }
    Target { seeds, memory: 2 << 20, words: &[], parse: Box::new(parse) }
}
