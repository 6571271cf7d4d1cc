//! Requests and responses among ranks, over a host's all-to-all.
//!
//! A *round* is an all-to-all of fixed-size headers, followed by one of the messages unless all are
//! empty. A *session* is one collective operation, which every rank enters. In it, a rank sends
//! requests in one round and receives the responses in the next, as often as it needs, and serves
//! the requests of the others in between. A rank that needs no more keeps serving until all are
//! finished, so ranks may pass different arguments. A rank that fails reports that in its next
//! header, which ends the session on every rank.

use super::message::{Message, count_words, decode_message, encode_message};
use crate::base::sync::Mutex;
use crate::base::{Error, Result, Status, catch_panics, ensure, fail, get_fork_generation};
use crate::execution::Executor;
use crate::tensor::{IndexArray, IndexArrayMut, IndexType};
use bytemuck::{Pod, Zeroable};
use std::mem;

const MAX_WORLD_SIZE: i64 = 1 << 16;
const HEADER_WORD_COUNT: usize = size_of::<Header>() / 8;

/// The arguments of an all-to-all, as for `MPI_Alltoallv`. The arrays are int64 on the host, and
/// have the elements for each rank in rank order.
pub struct AllToAll<'a> {
    pub sent: &'a IndexArray,
    pub send_counts: &'a [usize],
    pub received: &'a IndexArray,
    pub receive_counts: &'a [usize],
}

/// Runs an all-to-all, and returns when `received` is filled.
pub type Transport = Box<dyn Fn(AllToAll) -> Result + Send + Sync>;
/// Returns the response to a request from a rank.
pub type Server = Box<dyn FnMut(usize, &[IndexArray]) -> Result<Message> + Send>;

#[derive(Clone, Copy)]
pub struct RankPosition {
    pub rank: usize,
    pub world_size: usize,
}

#[derive(Clone, Copy)]
enum Phase {
    Active,
    /// The sender makes no more requests in this session.
    Finished,
    /// The message is the text of the sender's error.
    Failed,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Header {
    /// A `Phase`.
    phase: usize,
    /// The size of the message to the receiver.
    word_count: usize,
    /// The size of the sender's messages to all ranks.
    total_word_count: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum ChannelStatus {
    Ready,
    /// Every rank knows that the current session has failed.
    Aborted,
    /// An all-to-all did not complete, so the ranks may be in different rounds.
    Broken,
}

/// An ordered connection among all ranks. Sessions of different channels are independent.
pub struct Channel {
    pub position: RankPosition,
    transport: Transport,
    server: Mutex<Server>,
    /// Held during a session.
    session_lock: Mutex<()>,
    status: Mutex<ChannelStatus>,
    fork_generation: u32,
}

pub fn validate_rank(rank: i64, world_size: i64, max_world_size: i64) -> Result {
    ensure!(
        (1..=max_world_size).contains(&world_size),
        ValueError,
        "world_size is {world_size}; it must be from 1 to {max_world_size}"
    );
    ensure!(
        (0..world_size).contains(&rank),
        ValueError,
        "rank is {rank}, but there are {world_size} ranks, numbered from 0"
    );
    Ok(())
}

impl RankPosition {
    pub fn new(rank: i64, world_size: i64) -> Result<Self> {
        validate_rank(rank, world_size, MAX_WORLD_SIZE)?;
        Ok(Self { rank: rank as usize, world_size: world_size as usize })
    }
}

fn allocate_words(word_count: usize) -> Result<IndexArrayMut> {
    IndexArrayMut::new(&Executor::for_cpu(), IndexType::Int64, word_count)
}

impl Channel {
    /// The channel has no server until `set_server`.
    pub fn new(position: RankPosition, transport: Transport) -> Self {
        let server: Server = Box::new(|rank, _| {
            fail!(RuntimeError, "rank {rank} sent a request to a graph that is being built")
        });
        Self {
            position,
            transport,
            server: Mutex::new(server),
            session_lock: Mutex::default(),
            status: Mutex::new(ChannelStatus::Ready),
            fork_generation: get_fork_generation(),
        }
    }

    pub fn set_server(&mut self, server: Server) {
        self.server = Mutex::new(server);
    }

    /// Runs `body`, which may call the methods below. It fails on every rank or on none, unless
    /// the transport fails.
    pub fn run_session<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        ensure!(
            self.fork_generation == get_fork_generation(),
            RuntimeError,
            "a sharded graph cannot be used in a forked process"
        );
        let _session = self.session_lock.lock();
        ensure!(
            *self.status.lock() != ChannelStatus::Broken,
            RuntimeError,
            "an earlier exchange among the ranks failed; create the sharded graph or loader again"
        );
        *self.status.lock() = ChannelStatus::Ready;
        let result =
            catch_panics(|| body().and_then(|value| self.serve_until_finished().map(|()| value)));
        let is_unreported = *self.status.lock() == ChannelStatus::Ready;
        if let Some(error) = result.as_ref().err().filter(|_| is_unreported) {
            // This rank returns its own error, whatever happens to the report.
            _ = self.report_error(error);
        }
        result
    }

    /// Runs a session in which this rank fails with `error`.
    pub fn abort_session(&self, error: Error) {
        _ = self.run_session(|| Err::<(), _>(error));
    }

    /// Sends `requests[i]` to rank `i`, and returns each rank's response. An empty request gets an
    /// empty response.
    pub fn send_requests(&self, requests: Vec<Message>) -> Result<Vec<Message>> {
        self.serve_requests(self.exchange_messages(requests)?)
    }

    /// Sends `messages[i]` to rank `i`, and returns the message from each rank. Unlike a request,
    /// this needs the same call on every rank.
    pub fn exchange_messages(&self, messages: Vec<Message>) -> Result<Vec<Message>> {
        Ok(self.run_round(Phase::Active, messages)?.expect("this rank is not finished"))
    }

    /// Returns each rank's `values`. Every rank must call it.
    pub fn gather_all(&self, values: IndexArray) -> Result<Vec<IndexArray>> {
        let messages = self.exchange_messages(vec![vec![values]; self.position.world_size])?;
        let take_array = |(mut message, rank): (Message, usize)| match message.pop() {
            Some(array) if message.is_empty() => Ok(array),
            _ => fail!(
                RuntimeError,
                "rank {rank} is in another operation; all must make the same calls"
            ),
        };
        messages.into_iter().zip(0..).map(take_array).collect()
    }

    fn serve_requests(&self, requests: Vec<Message>) -> Result<Vec<Message>> {
        let mut server = self.server.lock();
        let responses = requests.into_iter().enumerate().map(|(rank, request)| {
            if request.is_empty() { Ok(request) } else { server(rank, &request) }
        });
        self.exchange_messages(responses.collect::<Result<_>>()?)
    }

    /// Serves the other ranks until all have called this. They can then exchange messages.
    pub fn serve_until_finished(&self) -> Result {
        let no_requests = || vec![Message::new(); self.position.world_size];
        while let Some(requests) = self.run_round(Phase::Finished, no_requests())? {
            self.serve_requests(requests)?;
        }
        Ok(())
    }

    fn report_error(&self, error: &Error) -> Result {
        let characters: Vec<_> =
            error.to_string().chars().map(|character| character as i32).collect();
        let message = vec![IndexArray::from_slice(&characters)?];
        self.run_round(Phase::Failed, vec![message; self.position.world_size]).map(drop)
    }

    /// Returns the message from each rank, or `None` if all ranks are finished.
    fn run_round(&self, phase: Phase, mut messages: Vec<Message>) -> Result<Option<Vec<Message>>> {
        let own_message = mem::take(&mut messages[self.position.rank]);
        let send_counts: Vec<_> = messages.iter().map(|message| count_words(message)).collect();
        let mut sent = allocate_words(send_counts.iter().sum())?;
        let mut remaining = sent.as_typed_mut::<i64>();
        for (message, &count) in messages.into_iter().zip(&send_counts) {
            encode_message(&message, remaining.split_off_mut(..count).expect("the words suffice"));
        }

        // A failure from here on leaves the other ranks within the round.
        *self.status.lock() = ChannelStatus::Broken;
        let headers = self.exchange_headers(phase, &send_counts)?;
        let receive_counts: Vec<_> = headers.iter().map(|header| header.word_count).collect();
        let received =
            allocate_words(receive_counts.iter().copied().fold(0, usize::saturating_add))?;
        if headers.iter().any(|header| header.total_word_count > 0) {
            let (send_counts, receive_counts) = (&send_counts[..], &receive_counts[..]);
            (self.transport)(AllToAll {
                sent: &sent,
                send_counts,
                received: &received,
                receive_counts,
            })?;
        }
        let failed_rank = headers.iter().position(|header| header.phase == Phase::Failed as usize);
        *self.status.lock() = failed_rank.map_or(ChannelStatus::Ready, |_| ChannelStatus::Aborted);

        let mut end = 0;
        let messages = receive_counts.iter().map(|&count| {
            end += count;
            decode_message(&received.slice_range(end - count..end))
        });
        let mut messages: Vec<_> = messages.collect::<Result<_>>()?;
        messages[self.position.rank] = own_message;
        if let Some(rank) = failed_rank {
            let codes = messages[rank].iter().flat_map(IndexArray::as_typed::<i32>);
            let text: String = codes.filter_map(|&code| char::from_u32(code as u32)).collect();
            return Err(Error::new(Status::RuntimeError, text)
                .with_prefix(format_args!("rank {rank} failed")));
        }
        Ok(headers
            .iter()
            .any(|header| header.phase != Phase::Finished as usize)
            .then_some(messages))
    }

    fn exchange_headers(&self, phase: Phase, send_counts: &[usize]) -> Result<Vec<Header>> {
        let (phase, total_word_count) = (phase as usize, send_counts.iter().sum());
        let headers =
            send_counts.iter().map(|&word_count| Header { phase, word_count, total_word_count });
        let headers: Vec<_> = headers.collect();
        if headers.len() == 1 {
            return Ok(headers);
        }
        let sent = &IndexArray::from_slice::<i64>(bytemuck::cast_slice(&headers))?;
        let (received, counts) =
            (allocate_words(sent.len())?, &vec![HEADER_WORD_COUNT; headers.len()]);
        (self.transport)(AllToAll {
            sent,
            send_counts: counts,
            received: &received,
            receive_counts: counts,
        })?;
        Ok(bytemuck::cast_slice(received.as_typed::<i64>()).to_vec())
    }
}
