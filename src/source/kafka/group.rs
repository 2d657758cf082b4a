//! Tells the consumer group where the job stands. A failure stops nothing.
//!
//! One thread sends the offsets and waits for each answer. Asynchronous commits can overtake each
//! other while they wait for the group, and leave it at an old offset.

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use super::client::{Client, Offsets};
use crate::Result;

pub(super) struct ConsumerGroup {
    news: mpsc::Sender<BTreeMap<String, Offsets>>,
    thread: JoinHandle<()>,
}

impl ConsumerGroup {
    pub fn start(client: Client, topics: Vec<String>) -> Result<Self> {
        let (news, received) = mpsc::channel::<BTreeMap<String, Offsets>>();
        let thread = thread::Builder::new().name("kafka-group".into()).spawn(move || {
            let mut has_warned = false;
            while let Ok(next) = received.recv() {
                let latest = received.try_iter().last().unwrap_or(next);
                let mut read = latest.iter().filter(|(t, o)| topics.contains(t) && !o.is_empty());
                if let Err(error) = read.try_for_each(|(t, offsets)| client.commit(t, offsets))
                    && !std::mem::replace(&mut has_warned, true)
                {
                    tracing::warn!("{}; the consumer group may be out of date", error.message());
                }
            }
        })?;
        Ok(Self { news, thread })
    }

    pub fn tell(&self, offsets: BTreeMap<String, Offsets>) {
        let _ = self.news.send(offsets);
    }

    /// Returns once the last offsets have been sent, and the thread's client is gone.
    pub fn close(self) {
        drop(self.news);
        let _ = self.thread.join();
    }
}
