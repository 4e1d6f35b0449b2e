//! Produce version 7 by hand, since its fixed-width fields cost the least to write and to read.

use std::collections::VecDeque;
use std::io::{IoSlice, Read, Write};
use std::net::TcpStream;

use anyhow::{Result, ensure};
use bytes::{Buf, BufMut};
use kurier_protocol::{BATCH_HEADER_LEN, BatchHeader};

const PRODUCE: i16 = 0;
const VERSION: i16 = 7;
const NULL_STRING: i16 = -1;
const ACKS_ALL: i16 = -1;
const TIMEOUT_MS: i32 = 30_000;
/// Below this size a copy is cheaper than one more entry in a vectored write.
const COPY_BELOW: usize = 1024;

pub struct OutgoingBatch<'a> {
    pub topic: &'a str,
    pub partition: u32,
    pub header: BatchHeader,
    pub body: &'a [u8],
}

pub struct Connection {
    socket: TcpStream,
    /// The records in each unanswered request.
    in_flight: VecDeque<u64>,
    /// This serves each request and each response in turn.
    buffer: Vec<u8>,
}

impl Connection {
    pub fn open(host: &str, port: u16) -> Result<Self> {
        let socket = TcpStream::connect((host, port))?;
        socket.set_nodelay(true)?;
        Ok(Self {
            socket,
            in_flight: VecDeque::new(),
            buffer: Vec::new(),
        })
    }

    /// Sends one request, unless there is no batch. A topic's batches must be neighbours.
    pub fn send<'a>(&mut self, batches: impl Iterator<Item = OutgoingBatch<'a>>) -> Result<()> {
        let out = &mut self.buffer;
        out.clear();
        let mut frame_len = Count::start(out);
        out.put_i16(PRODUCE);
        out.put_i16(VERSION);
        out.put_i32(0); // The correlation id.
        put_string(out, "floor");
        out.put_i16(NULL_STRING);
        out.put_i16(ACKS_ALL);
        out.put_i32(TIMEOUT_MS);
        let mut topics = Count::start(out);
        let mut current: Option<(&str, Count)> = None;
        // Each large body, and the place in the envelope where it belongs.
        let mut large = Vec::new();
        let mut records = 0;
        for batch in batches {
            let partitions = match &mut current {
                Some((topic, partitions)) if std::ptr::eq(*topic, batch.topic) => partitions,
                other => {
                    topics.add(1, out);
                    put_string(out, batch.topic);
                    &mut other.insert((batch.topic, Count::start(out))).1
                }
            };
            partitions.add(1, out);
            out.put_u32(batch.partition);
            out.put_u32((BATCH_HEADER_LEN + batch.body.len()) as u32);
            out.put_slice(&batch.header.encode(batch.body));
            if batch.body.len() < COPY_BELOW {
                out.put_slice(batch.body);
            } else {
                frame_len.add(batch.body.len(), out);
                large.push((out.len(), batch.body));
            }
            records += u64::from(batch.header.count);
        }
        if records == 0 {
            return Ok(());
        }
        frame_len.add(out.len() - size_of::<u32>(), out);

        let mut slices = Vec::with_capacity(2 * large.len() + 1);
        let mut start = 0;
        for (end, body) in large {
            slices.extend([IoSlice::new(&out[start..end]), IoSlice::new(body)]);
            start = end;
        }
        slices.push(IoSlice::new(&out[start..]));
        let mut left = &mut slices[..];
        while !left.is_empty() {
            let written = self.socket.write_vectored(left)?;
            IoSlice::advance_slices(&mut left, written);
        }
        self.in_flight.push_back(records);
        Ok(())
    }

    /// Reads responses until only `unanswered` requests are left. Returns the records acknowledged.
    pub fn receive_down_to(&mut self, unanswered: usize) -> Result<u64> {
        let mut acknowledged = 0;
        while self.in_flight.len() > unanswered {
            let mut len = [0; 4];
            self.socket.read_exact(&mut len)?;
            self.buffer.resize(u32::from_be_bytes(len) as usize, 0);
            self.socket.read_exact(&mut self.buffer)?;
            let mut response = &self.buffer[..];
            let _correlation_id = response.get_i32();
            for _topic in 0..response.get_i32() {
                let name_len = response.get_u16();
                response.advance(name_len.into());
                for _partition in 0..response.get_i32() {
                    let (_index, error_code) = (response.get_i32(), response.get_i16());
                    ensure!(error_code == 0, "error {error_code}");
                    // The base offset, the append time and the log's start offset.
                    response.advance(3 * size_of::<i64>());
                }
            }
            acknowledged += self.in_flight.pop_front().unwrap_or_default();
        }
        Ok(acknowledged)
    }
}

fn put_string(out: &mut Vec<u8>, text: &str) {
    out.put_i16(text.len() as i16);
    out.put_slice(text.as_bytes());
}

/// A length that stands before what it counts, and is raised as that is written.
struct Count {
    at: usize,
    value: u32,
}

impl Count {
    fn start(out: &mut Vec<u8>) -> Self {
        let at = out.len();
        out.put_u32(0);
        Self { at, value: 0 }
    }

    fn add(&mut self, more: usize, out: &mut [u8]) {
        self.value += more as u32;
        (&mut out[self.at..]).put_u32(self.value);
    }
}
