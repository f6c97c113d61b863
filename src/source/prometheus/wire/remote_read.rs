//! The streamed remote-read protocol: one request, and frames of chunks in reply.

use bytes::{Buf, Bytes, BytesMut};
use prost::Message;

use super::chunk;
use super::failure::Failure;
use super::selector::{Matcher, Read};
use super::series::{Labels, Series, tidy};
use crate::model::time::Window;

pub const STREAMED_CONTENT_TYPE: &str = "application/x-streamed-protobuf";
/// Servers aim for 1 MiB.
const MAX_FRAME_BYTES: usize = 64 << 20;
/// A year at one sample a second.
const MAX_SERIES_SAMPLES: usize = 32 << 20;
/// No chunk crosses a multiple of this. Asked for whole blocks, the server sends chunks as they are
/// stored; otherwise it decodes and encodes again each one that it has to trim.
const BLOCK_SECONDS: f64 = 7200.0;
const STREAMED_XOR_CHUNKS: i32 = 1;
const XOR: i32 = 1;

#[derive(Message)]
struct ReadRequest {
    #[prost(message, repeated, tag = 1)]
    queries: Vec<ReadQuery>,
    #[prost(int32, repeated, tag = 2)]
    accepted_types: Vec<i32>,
}

#[derive(Message)]
struct ReadQuery {
    #[prost(int64, tag = 1)]
    start_ms: i64,
    #[prost(int64, tag = 2)]
    end_ms: i64,
    #[prost(message, repeated, tag = 3)]
    matchers: Vec<LabelMatcher>,
}

#[derive(Message)]
struct LabelMatcher {
    #[prost(int32, tag = 1)]
    operator: i32,
    #[prost(string, tag = 2)]
    name: String,
    #[prost(string, tag = 3)]
    value: String,
}

#[derive(Message)]
struct Frame {
    #[prost(message, repeated, tag = 1)]
    series: Vec<ChunkedSeries>,
    #[prost(int64, tag = 2)]
    query_index: i64,
}

#[derive(Message)]
struct ChunkedSeries {
    #[prost(message, repeated, tag = 1)]
    labels: Vec<Label>,
    #[prost(message, repeated, tag = 2)]
    chunks: Vec<Chunk>,
}

#[derive(Message)]
struct Label {
    #[prost(bytes = "bytes", tag = 1)]
    name: Bytes,
    #[prost(bytes = "bytes", tag = 2)]
    value: Bytes,
}

#[derive(Message)]
struct Chunk {
    #[prost(int64, tag = 1)]
    first_ms: i64,
    #[prost(int64, tag = 2)]
    last_ms: i64,
    #[prost(int32, tag = 3)]
    encoding: i32,
    #[prost(bytes = "bytes", tag = 4)]
    data: Bytes,
}

pub fn request_body(reads: &[Read]) -> anyhow::Result<Vec<u8>> {
    let matcher = |Matcher {
                       label,
                       operator,
                       value,
                   }| LabelMatcher {
        operator: operator as i32,
        name: label,
        value,
    };
    let query = |read: &Read| ReadQuery {
        start_ms: (read.window.start / BLOCK_SECONDS).floor() as i64 * BLOCK_SECONDS as i64 * 1000,
        end_ms: (read.window.end / BLOCK_SECONDS + 1.0).floor() as i64
            * BLOCK_SECONDS as i64
            * 1000
            - 1,
        matchers: read.matchers().into_iter().map(matcher).collect(),
    };
    let request = ReadRequest {
        queries: reads.iter().map(query).collect(),
        accepted_types: vec![STREAMED_XOR_CHUNKS],
    };
    Ok(snap::raw::Encoder::new().compress_vec(&request.encode_to_vec())?)
}

/// Turns the bytes of a reply into whole series, holding one at a time.
#[derive(Default)]
pub struct Decoder {
    /// What each query wants; chunks outside it are passed over.
    windows: Vec<Window>,
    buffer: BytesMut,
    /// A series may go on in the next frame.
    open: Series,
    open_query: Option<usize>,
}

impl Decoder {
    pub fn new(reads: &[Read]) -> Self {
        Self {
            windows: reads.iter().map(|read| read.window).collect(),
            ..Self::default()
        }
    }

    /// Calls `emit` with the index of the query and each series that these bytes complete.
    pub fn feed(
        &mut self,
        bytes: &[u8],
        emit: &mut impl FnMut(usize, &Series),
    ) -> Result<(), Failure> {
        self.buffer.extend_from_slice(bytes);
        while let Some(frame) = self.next_frame()? {
            let query = usize::try_from(frame.query_index).map_err(|_| damaged())?;
            let wanted = *self.windows.get(query).ok_or_else(damaged)?;
            for mut series in frame.series {
                let span = |chunk: &Chunk| {
                    Window::new(
                        chunk.first_ms as f64 / 1000.0,
                        chunk.last_ms as f64 / 1000.0,
                    )
                };
                series
                    .chunks
                    .retain(|chunk| chunk.encoding != XOR || span(chunk).overlap(wanted).is_some());
                let labels = labels(&series.labels)?;
                if self.open_query != Some(query) || self.open.labels != labels {
                    self.close(emit);
                    (self.open.labels, self.open_query) = (labels, Some(query));
                }
                for piece in series.chunks {
                    if piece.encoding != XOR {
                        return Err(Failure::UnknownEncoding(piece.encoding));
                    }
                    chunk::decode(&piece.data, &mut self.open.samples).map_err(|_| damaged())?;
                    if self.open.samples.len() > MAX_SERIES_SAMPLES {
                        return Err(damaged());
                    }
                }
            }
        }
        Ok(())
    }

    /// The stream has no terminator, and a late error arrives as text: leftover bytes mean failure.
    pub fn finish(mut self, emit: &mut impl FnMut(usize, &Series)) -> Result<(), Failure> {
        self.close(emit);
        if self.buffer.is_empty() {
            Ok(())
        } else {
            Err(damaged())
        }
    }

    fn close(&mut self, emit: &mut impl FnMut(usize, &Series)) {
        if let Some(query) = self.open_query.take() {
            tidy(&mut self.open.samples);
            emit(query, &self.open);
            self.open.samples.clear();
        }
    }

    fn next_frame(&mut self) -> Result<Option<Frame>, Failure> {
        let mut rest = &self.buffer[..];
        let length = match prost::decode_length_delimiter(&mut rest) {
            Ok(length) if length <= MAX_FRAME_BYTES => length,
            Err(_) if self.buffer.len() < 10 => return Ok(None),
            _ => return Err(damaged()),
        };
        if rest.len() < 4 + length {
            return Ok(None);
        }
        self.buffer.advance(self.buffer.len() - rest.len());
        let checksum = self.buffer.get_u32();
        let payload = self.buffer.split_to(length).freeze();
        if crc32c::crc32c(&payload) != checksum {
            return Err(damaged());
        }
        Frame::decode(payload).map(Some).map_err(|_| damaged())
    }
}

fn labels(pairs: &[Label]) -> Result<Labels, Failure> {
    let text = |bytes| std::str::from_utf8(bytes).map_err(|_| damaged());
    pairs
        .iter()
        .map(|label| Ok((text(&label.name)?, text(&label.value)?)))
        .collect()
}

fn damaged() -> Failure {
    Failure::transient("the remote-read stream was cut short or damaged")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn framed(payload: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        prost::encode_length_delimiter(payload.len(), &mut bytes).unwrap();
        [&bytes, &crc32c::crc32c(payload).to_be_bytes()[..], payload].concat()
    }

    fn frame(pod: &'static str, encoding: i32) -> Vec<u8> {
        let labels = vec![Label {
            name: "pod".into(),
            value: pod.into(),
        }];
        let chunks = vec![Chunk {
            encoding,
            data: chunk::tests::vector().into(),
            ..Chunk::default()
        }];
        framed(
            &Frame {
                series: vec![ChunkedSeries { labels, chunks }],
                query_index: 0,
            }
            .encode_to_vec(),
        )
    }

    fn decoder() -> Decoder {
        Decoder {
            windows: vec![Window::default()],
            ..Decoder::default()
        }
    }

    fn decode(stream: &[u8], piece: usize) -> Result<Vec<(String, usize)>, Failure> {
        let (mut decoder, mut found) = (decoder(), Vec::new());
        let mut emit = |_, series: &Series| {
            found.push((series.labels.get("pod").to_owned(), series.samples.len()))
        };
        stream
            .chunks(piece)
            .try_for_each(|bytes| decoder.feed(bytes, &mut emit))?;
        decoder.finish(&mut emit).map(|()| found)
    }

    #[test]
    fn an_unknown_encoding_is_not_skipped() {
        std::assert_matches!(
            decode(&frame("a", 4), 100),
            Err(Failure::UnknownEncoding(4))
        );
    }

    #[test]
    fn an_error_appended_as_text_fails_the_read() {
        assert!(
            decode(
                &[frame("a", XOR), b"context canceled\n".to_vec()].concat(),
                100
            )
            .is_err()
        );
    }

    proptest! {
        #![proptest_config(crate::seeded(1000))]

        #[test]
        fn a_series_spans_frames_however_the_bytes_arrive(piece in 1usize..200) {
            let stream = [frame("a", XOR), frame("a", XOR), frame("b", XOR)].concat();
            prop_assert_eq!(decode(&stream, piece).unwrap(), [("a".to_owned(), 6), ("b".to_owned(), 6)]);
        }

        #[test]
        fn any_flipped_bit_is_noticed(bit in 0usize..400) {
            let mut stream = frame("a", XOR);
            stream[bit / 8] ^= 1 << (bit % 8);
            prop_assert!(decode(&stream, 7).is_err());
        }

        #[test]
        fn arbitrary_bytes_are_never_buffered_beyond_their_size(data in prop::collection::vec(any::<u8>(), 0..300), wrap: bool) {
            let stream = if wrap { framed(&data) } else { data };
            let mut decoder = decoder();
            let _ = decoder.feed(&stream, &mut |_, _| {});
            prop_assert!(decoder.buffer.capacity() <= 2 * stream.len() + 8);
            prop_assert!(decoder.open.samples.len() <= 4 * stream.len());
        }
    }
}
