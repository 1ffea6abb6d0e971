//! Input as text: UTF-8, or UTF-16 after a byte order mark.

use std::io::Read;

use encoding_rs::{Decoder, DecoderResult, UTF_8};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::{Context, Failure, Outcome};

const MAX_LINE_BYTES: usize = 64 << 20;
const CHUNK_BYTES: usize = 512 << 10;
const NOT_TEXT: &str = "has a byte that is not UTF-8";

pub fn read_all(what: &str, most: usize) -> Outcome<String> {
    read_from(std::io::stdin(), "standard input", what, most)
}

pub fn read_from(input: impl Read, source: &str, what: &str, most: usize) -> Outcome<String> {
    let mut bytes = Vec::new();
    let read = input.take(most as u64 + 1).read_to_end(&mut bytes);
    if read.context(format!("cannot read {what}"))? > most {
        return Err(Failure::usage(format!("{source} has more than {most} bytes, too many for {what}")));
    }
    match UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into()),
        (text, ..) => {
            let line = text.lines().take_while(|it| !it.contains(char::REPLACEMENT_CHARACTER)).count() + 1;
            Err(Failure::usage(format!("line {line} of {what} {NOT_TEXT}; save it as UTF-8")))
        }
    }
}

pub struct Lines<R> {
    input: R,
    chunk: Vec<u8>,
    decoder: Decoder,
    text: String,
    /// Where the next line begins in `text`.
    start: usize,
    state: State,
    /// The number of the line that was returned last, counting from 1.
    pub number: u64,
}

enum State {
    Open,
    Ended,
    Malformed,
}

impl<R: AsyncRead + Unpin> Lines<R> {
    pub fn new(input: R) -> Self {
        let (chunk, decoder) = (vec![0; CHUNK_BYTES], UTF_8.new_decoder());
        Self { input, chunk, decoder, text: String::new(), start: 0, state: State::Open, number: 0 }
    }

    /// Whether `next` has a line without waiting for input.
    pub fn is_ready(&self) -> bool {
        self.text[self.start..].contains('\n')
    }

    /// The next line, without its line break.
    pub async fn next(&mut self) -> Outcome<Option<&str>> {
        self.number += 1;
        let (number, mut searched) = (self.number, 0);
        let refuse = |fault: &str| Err(Failure::refused(format!("line {number} {fault}")));
        let length = loop {
            let rest = &self.text[self.start..];
            let end = rest[searched..].find('\n').map(|at| searched + at);
            searched = rest.len();
            match (end, &self.state) {
                _ if end.unwrap_or(searched) > MAX_LINE_BYTES => {
                    return refuse(&format!("is longer than {} MiB; split it", MAX_LINE_BYTES >> 20));
                }
                (Some(end), _) => break end + 1,
                (None, State::Open) => self.read_more().await?,
                (None, State::Ended) => break searched,
                (None, State::Malformed) => {
                    return refuse(&format!(
                        "{NOT_TEXT}; save it as UTF-8, or give bytes as base64 with --format json"
                    ));
                }
            }
        };
        self.start += length;
        Ok(self.text[self.start - length..self.start].lines().next())
    }

    async fn read_more(&mut self) -> Outcome {
        self.text.drain(..std::mem::take(&mut self.start));
        let count = self.input.read(&mut self.chunk).await.context("cannot read standard input")?;
        self.text.reserve(
            self.decoder.max_utf8_buffer_length_without_replacement(count).expect("a chunk is small"),
        );
        let (bytes, is_last) = (&self.chunk[..count], count == 0);
        self.state = match self.decoder.decode_to_string_without_replacement(bytes, &mut self.text, is_last).0
        {
            DecoderResult::Malformed(..) => State::Malformed,
            _ if is_last => State::Ended,
            _ => State::Open,
        };
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In two reads, divided at `split`.
    async fn read(bytes: &[u8], split: usize) -> (Vec<String>, Option<String>) {
        let (mut lines, mut all) =
            (Lines::new(AsyncReadExt::chain(&bytes[..split], &bytes[split..])), Vec::new());
        loop {
            match lines.next().await {
                Ok(Some(line)) => all.push(line.to_owned()),
                end => return (all, end.err().map(|it| format!("{it:?}"))),
            }
        }
    }

    #[tokio::test]
    async fn lines_read_the_same_however_they_were_saved_and_wherever_a_read_ends() {
        let utf16 = "\u{feff}é\r\n\r\nb\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [Vec::from("é\n\nb"), Vec::from("\u{feff}é\r\n\r\nb\r\n"), utf16] {
            for split in 0..bytes.len() {
                assert_eq!(read(&bytes, split).await, (["é", "", "b"].map(String::from).into(), None));
            }
        }
    }

    #[tokio::test]
    async fn a_byte_that_is_no_text_is_refused_with_its_line_after_those_before_it() {
        let (lines, failure) = read(b"a\nb\nZ\xfcrich\nc\n", 0).await;
        assert_eq!(lines, ["a", "b"]);
        assert!(failure.unwrap().contains("line 3 has a byte that is not UTF-8"));
    }
}
