//! Every request that a listener serves, and its response, at every version.

use std::collections::BTreeMap;

use bytes::Bytes;
use server::api::{Audience, Visitor, each_request};
use wire::frame::{self, RequestHeader};
use wire::{DecodeError, Request};

use crate::engine::{Target, Verdict};

type Recode = fn(Bytes, i16) -> Result<usize, DecodeError>;

#[derive(Default)]
struct Codecs(BTreeMap<(i16, i16), Recode>);

impl Visitor for Codecs {
    fn visit<R: Request>(&mut self, _: Audience) {
        self.0.extend(R::VERSIONS.map(|version| ((R::KEY, version), recode::<R> as Recode)));
    }
}

/// What is accepted must be written again as something that is accepted, and stays the same.
fn recode<R: Request>(body: Bytes, version: i16) -> Result<usize, DecodeError> {
    _ = frame::decode_response::<R>(body.clone(), version);
    let encode = |request: R| frame::encode_request(&request, version, 0, "");
    let once = encode(frame::decode_request::<R>(body, version)?);
    let (_, body) = RequestHeader::split(once.slice(4..)).unwrap();
    assert_eq!(encode(frame::decode_request::<R>(body, version).unwrap()), once);
    Ok(once.len())
}

pub fn target() -> Target {
    let mut codecs = Codecs::default();
    each_request(&mut codecs);
    // Zeros are empty arrays in the classic encoding. In the flexible one, ones are, and twos hold an item.
    let bodies =
        [vec![0; 96], vec![1; 96], vec![2; 400], [0, 0, 0, 1].repeat(64), [0, 0, 0, 1, 0, 0].repeat(48)];
    let seeds = codecs.0.keys().flat_map(|&(key, version)| {
        bodies
            .iter()
            .map(move |body| [&key.to_be_bytes()[..], &version.to_be_bytes(), &[0; 6], body].concat())
    });
    let seeds = seeds.collect();
    let parse = move |input: &[u8]| {
        let Ok((header, body)) = RequestHeader::split(Bytes::copy_from_slice(input)) else {
            return Verdict::new(false, ());
        };
        let kind = (header.key, header.version);
        match codecs.0.get(&kind).map(|recode| recode(body, header.version)) {
            Some(Ok(size)) => Verdict::new(true, (kind, size.min(400) / 8)),
            Some(Err(error)) => Verdict::new(false, (kind, error.to_string())),
            None => Verdict::new(false, ()),
        }
    };
    Target { seeds, memory: 2 << 20, words: &[], parse: Box::new(parse) }
}
