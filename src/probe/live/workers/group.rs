//! Waits for several workers at once, and distinguishes a slow worker from a stuck one.

use std::thread;
use std::time::Duration;

use itertools::Itertools;
use serde::de::DeserializeOwned;

use super::{Role, StepError, Workers};
use crate::probe::Progress;

/// A worker's reply, or `None` if it was still waiting for another worker that failed.
pub(in crate::probe::live) type Reply<T> = Option<Result<T, StepError>>;

/// One step that several workers take.
pub(in crate::probe::live) struct Wait<'a> {
    /// The step's name, for progress messages.
    pub(in crate::probe::live) subject: &'a str,
    /// How long all of them may go without progress.
    pub(in crate::probe::live) deadline: Duration,
    /// Whether they wait for each other, so that one's error ends the step for all.
    pub(in crate::probe::live) together: bool,
}

/// After one error, the others get this long to report their own.
const GRACE: Duration = Duration::from_millis(500);
/// The total wait is limited to this many timeouts, because a process that logs forever always
/// appears to make progress.
const MOST_DEADLINES: u32 = 5;
const FIRST_NOTICE: Duration = Duration::from_secs(5);
const NEXT_NOTICE: Duration = Duration::from_secs(15);

impl Workers<'_> {
    /// Takes one reply from each of these workers.
    pub(in crate::probe::live) fn gather<T: DeserializeOwned>(
        &mut self,
        roles: &[Role],
        wait: &Wait<'_>,
    ) -> Vec<Reply<T>> {
        self.gather_watching(roles, wait, &|_, _| false, &|_| ())
    }

    /// Like `gather`, but a worker counts as hung as soon as `should_give_up` returns true for its
    /// index and its log. `on_error` is called immediately for each failure.
    pub(in crate::probe::live) fn gather_watching<T: DeserializeOwned>(
        &mut self,
        roles: &[Role],
        wait: &Wait<'_>,
        should_give_up: &dyn Fn(usize, &str) -> bool,
        on_error: &dyn Fn(usize),
    ) -> Vec<Reply<T>> {
        let mut next_look = self.now() + GRACE;
        let mut replies: Vec<Reply<T>> = roles.iter().map(|_| None).collect();
        let start = self.now();
        let (mut progress, mut moved, mut notice) = (Vec::new(), start, start + FIRST_NOTICE);
        let mut end = start + wait.deadline * MOST_DEADLINES;
        let mut has_failed = false;
        loop {
            let is_time_to_look = self.now() > next_look;
            if is_time_to_look {
                next_look = self.now() + GRACE;
            }
            for (place, reply) in
                replies.iter_mut().enumerate().filter(|(_, reply)| reply.is_none())
            {
                *reply = match self.receive_within(roles[place], Duration::ZERO, false) {
                    Err(StepError::Hang(_))
                        if is_time_to_look && should_give_up(place, &self.log(roles[place])) =>
                    {
                        Some(Err(StepError::Hang(Duration::from_secs(
                            (self.now() - start).as_secs(),
                        ))))
                    }
                    Err(StepError::Hang(_)) => None,
                    result => Some(result),
                };
                if matches!(reply, Some(Err(_))) {
                    on_error(place);
                }
            }
            let pending = replies.iter().positions(Option::is_none).collect_vec();
            let now = self.now();
            if wait.together && !has_failed && replies.iter().flatten().any(Result::is_err) {
                (has_failed, end) = (true, now + GRACE);
            }
            if pending.is_empty() || has_failed && now > end {
                return replies;
            }
            let handles = roles.iter().filter_map(|role| self.handles.get(role));
            let latest = handles.map(|handle| handle.process.progress()).collect_vec();
            if latest != progress {
                (progress, moved) = (latest, now);
            }
            if !has_failed && (now - moved > wait.deadline || now > end) {
                let waited = if now > end { now - start } else { wait.deadline };
                let stopped = if wait.together { self.stopped(roles, pending) } else { pending };
                stopped
                    .into_iter()
                    .for_each(|index| replies[index] = Some(Err(StepError::Hang(waited))));
                return replies;
            }
            if now > notice {
                notice = now + NEXT_NOTICE;
                let Wait { subject, deadline, .. } = *wait;
                self.notify(Progress::Waiting { subject, waited: now - start, deadline });
            }
        }
    }

    /// Finds the stuck workers. NCCL's ranks busy-wait for each other, so if a few are idle while
    /// the rest use CPU time, those few are stuck. Otherwise there is no way to know, and all the
    /// `pending` ones are returned.
    fn stopped(&self, roles: &[Role], pending: Vec<usize>) -> Vec<usize> {
        let activity =
            |&index: &usize| self.handles.get(&roles[index]).map(|one| one.process.activity());
        let before = pending.iter().map(activity).collect_vec();
        thread::sleep(GRACE);
        let still = pending.iter().zip(before).filter(|(index, before)| activity(index) == *before);
        let idle = still.map(|(&index, _)| index).collect_vec();
        if (1..=pending.len() / 2).contains(&idle.len()) { idle } else { pending }
    }
}
