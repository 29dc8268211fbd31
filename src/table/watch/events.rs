//! The process's one inotify queue. A user may have only a few of those, and an app may have many sessions.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use inotify::{EventMask, Inotify, WatchDescriptor, WatchMask};
use mio::unix::SourceFd;
use mio::{Interest, Poll, Token};
use parking_lot::Mutex;

const FILE_EVENTS: WatchMask = WatchMask::MODIFY.union(WatchMask::CLOSE_WRITE).union(OWN_EVENTS);
const FOLDER_EVENTS: WatchMask = WatchMask::CREATE.union(WatchMask::DELETE).union(WatchMask::MOVE).union(OWN_EVENTS);
const OWN_EVENTS: WatchMask = WatchMask::ATTRIB.union(WatchMask::DELETE_SELF).union(WatchMask::MOVE_SELF);
/// We use at most one in this many of the user's inotify watches, and leave the rest to other programs.
const SHARE_OF_MARKS: usize = 4;
const INOTIFY: Token = Token(0);
const MOUNTS: Token = Token(1);

/// Counts the events of the marks that it listens to.
pub(super) type Counter = Arc<AtomicU64>;

pub(super) struct Events {
    process: u32,
    max_marks: usize,
    queue: Mutex<Queue>,
}

struct Queue {
    inotify: Inotify,
    /// A new mount causes no inotify event, but makes this file ready.
    _mounts: File,
    /// Polls both files in one system call.
    poll: Poll,
    ready: mio::Events,
    buffer: Vec<u8>,
    listeners: HashMap<WatchDescriptor, Vec<Counter>>,
    /// How often events have been lost.
    losses: u64,
}

/// One counter's subscription to the inotify watch of one file or folder.
pub(super) struct Mark {
    descriptor: WatchDescriptor,
    losses: u64,
}

impl Events {
    pub fn of_this_process() -> Option<&'static Self> {
        // A forked child would steal its parent's events, so it moves on to a queue of its own.
        static GENERATIONS: [OnceLock<Option<Events>>; 4] = [const { OnceLock::new() }; 4];
        GENERATIONS.iter().map_while(|slot| slot.get_or_init(Self::new).as_ref()).find(|events| events.is_ours())
    }

    pub(super) fn new() -> Option<Self> {
        let limit = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").ok()?;
        let queue = Queue::new().ok()?;
        let max_marks = limit.trim().parse::<usize>().ok()? / SHARE_OF_MARKS;
        Some(Self { process: std::process::id(), max_marks, queue: Mutex::new(queue) })
    }

    fn is_ours(&self) -> bool {
        self.process == std::process::id()
    }

    /// Drains the queue, and then reads `counter`.
    pub fn count(&self, counter: &Counter) -> Option<u64> {
        self.is_ours().then(|| self.queue.lock().drain())?;
        Some(counter.load(Ordering::SeqCst))
    }

    pub fn mark(&self, path: &Path, is_folder: bool, counter: &Counter) -> io::Result<Mark> {
        let mut queue = self.queue.lock();
        if queue.listeners.len() >= self.max_marks {
            return Err(io::Error::other("there are too many files for fs.inotify.max_user_watches"));
        }
        // `MASK_ADD` keeps another tree's events, in case the path has just changed between file and folder.
        let events = WatchMask::MASK_ADD | if is_folder { FOLDER_EVENTS } else { FILE_EVENTS };
        let descriptor = queue.inotify.watches().add(path, events)?;
        queue.listeners.entry(descriptor.clone()).or_default().push(counter.clone());
        Ok(Mark { descriptor, losses: queue.losses })
    }

    /// Whether `mark` is still active. A mark ends with its file, and a lost event may have said so.
    pub fn still_has(&self, mark: &Mark) -> bool {
        let queue = self.queue.lock();
        queue.losses == mark.losses && queue.listeners.contains_key(&mark.descriptor)
    }

    pub fn remove(&self, marks: impl Iterator<Item = Mark>, counter: &Counter) {
        if !self.is_ours() {
            return;
        }
        for Mark { descriptor, .. } in marks {
            let mut queue = self.queue.lock();
            let Some(counters) = queue.listeners.get_mut(&descriptor) else {
                continue;
            };
            if let Some(position) = counters.iter().position(|listener| Arc::ptr_eq(listener, counter)) {
                counters.swap_remove(position);
            }
            if counters.is_empty() {
                queue.listeners.remove(&descriptor);
                // This fails if the file has just gone. Either way it queues an event, and many would overflow.
                let _ = queue.inotify.watches().remove(descriptor);
                queue.drain();
            }
        }
    }
}

impl Queue {
    fn new() -> io::Result<Self> {
        let (inotify, mounts, poll) = (Inotify::init()?, File::open("/proc/self/mountinfo")?, Poll::new()?);
        poll.registry().register(&mut SourceFd(&inotify.as_raw_fd()), INOTIFY, Interest::READABLE)?;
        poll.registry().register(&mut SourceFd(&mounts.as_raw_fd()), MOUNTS, Interest::PRIORITY)?;
        let (ready, buffer) = (mio::Events::with_capacity(2), vec![0; 16 << 10]);
        Ok(Self { inotify, _mounts: mounts, poll, ready, buffer, listeners: HashMap::new(), losses: 0 })
    }

    fn drain(&mut self) {
        let polled = self.poll.poll(&mut self.ready, Some(Duration::ZERO));
        if polled.is_ok() && self.ready.is_empty() {
            return;
        }
        let raise = |counter: &Counter| {
            counter.fetch_add(1, Ordering::SeqCst);
        };
        let mut has_lost_events = polled.is_err() || self.ready.iter().any(|event| event.token() == MOUNTS);
        loop {
            let events = match self.inotify.read_events(&mut self.buffer) {
                Ok(events) => events,
                Err(error) => break has_lost_events |= error.kind() != ErrorKind::WouldBlock,
            };
            for event in events {
                has_lost_events |= event.mask.contains(EventMask::Q_OVERFLOW);
                self.listeners.get(&event.wd).into_iter().flatten().for_each(raise);
                if event.mask.contains(EventMask::IGNORED) {
                    self.listeners.remove(&event.wd);
                }
            }
        }
        if has_lost_events {
            self.losses += 1;
            self.listeners.values().flatten().for_each(raise);
        }
    }
}
