//! Turns the root of a log's failure into a finding, or says why the log does not show it.

use super::*;

const RECORDER: &str = "PyTorch's flight recorder shows what each rank was doing: set TORCH_NCCL_TRACE_BUFFER_SIZE=2000, and read its dumps with `torchfrtrace`.";

/// The findings that a log's errors give. Any rule's code may be among them.
pub(crate) fn of_the_log(case: &Case<'_>) -> Vec<Finding> {
    let Some((log, root)) = case.log.as_ref().and_then(|log| Some((log, log.root()?))) else {
        return Vec::new();
    };
    if is_explained_by_setup(log) {
        return Vec::new();
    }
    match root.kind {
        // Each failure of a machine stands by itself.
        Kind::Host => log
            .roots
            .iter()
            .unique_by(|error| error.code())
            .filter_map(|error| of_root(log, error))
            .collect(),
        Kind::Timeout => {
            Vec::from_iter(Timeout::of(log).and_then(|timeout| of_timeout(log, &timeout)))
        }
        _ => Vec::from_iter(of_root(log, root)),
    }
}

/// Whether the job failed or stalled in a way that a wrong setup of its nodes can cause.
pub(crate) fn may_be_of_setup(log: &Log<'_>) -> bool {
    let is_stalled = log.run.ranks.iter().any(|rank| rank.has_started == Some(false));
    match log.root() {
        Some(root) if root.kind == Kind::Timeout => Timeout::of(log)
            .is_some_and(|timeout| matches!(timeout.reason, Reason::AllWaited | Reason::Unknown)),
        Some(root) if root.kind == Kind::Stop => is_stalled,
        Some(root) => {
            root.kind >= Kind::Unexplained && root.kind != Kind::Status
                || root.code() == Some(Code::NodesDiffer.name())
        }
        None => is_stalled,
    }
}

/// The interface that keeps a log's nodes apart. A job on one node can use any.
pub(crate) fn wrong_interface<'a>(
    log: &Log<'a>,
    nodes: &[Setup<'a>],
) -> Option<WrongInterface<'a>> {
    let ranks = &log.run.ranks;
    let has_started = ranks.iter().any(|rank| rank.has_started == Some(true));
    let cannot_connect = log
        .errors
        .iter()
        .any(|error| error.kind <= Kind::Peer && error.line.text.contains("onnect to"));
    let is_apart = cannot_connect || nodes.len() > 1 && !has_started;
    WrongInterface::among(nodes).filter(|_| {
        is_apart
            && may_be_of_setup(log)
            && (nodes.len() > 1 || !has_started && log.run.size > Some(ranks.len() as u32))
    })
}

fn is_explained_by_setup(log: &Log<'_>) -> bool {
    let nodes = Setup::in_log(log.run);
    wrong_interface(log, &nodes).is_some()
        || may_be_of_setup(log) && !Difference::among(&nodes).is_empty()
}

fn of_root(log: &Log<'_>, root: &Error<'_>) -> Option<Finding> {
    let code = Code::named(root.code()?)?;
    let culprits = log.culprits(root);
    let first = job::who(&[root.rank]).or_else(|| job::who(&culprits));
    let opening = match first {
        Some(who) => format!("{} failed first, at {}.", words::capitalised(&who), root.quote()),
        None => format!("The first error is at {}.", root.quote()),
    };
    let peer =
        log.peer_in(root.line).map(|peer| format!(" The other end is {peer}.")).unwrap_or_default();
    let cause = root.message.map(|message| format!(" {}", message.cause)).unwrap_or_default();
    let whose = match code {
        Code::JobFails if root.kind == Kind::Cause => {
            " This is the job's own error, and no fault of the interconnect."
        }
        _ => "",
    };
    let severity = if code == Code::DriverFailed { Severity::Warning } else { Severity::Fault };
    let mut finding =
        Finding::new(code, format!("{opening}{peer}{cause}{whose}")).with_severity(severity);
    // Of two ranks that disagree, the one that notices need not be the one that is wrong.
    if root.kind != Kind::Suspect || code != Code::JobFails {
        finding = finding.blaming_ranks(&culprits);
    }
    let others =
        culprits.iter().copied().filter(|&rank| !std::ptr::eq(rank, root.rank)).collect_vec();
    if job::who(&[root.rank]).is_some() {
        finding.evidence.extend(
            job::who(&others).map(|who| format!("An error of this kind also came from {who}.")),
        );
    }
    let different = log
        .roots
        .iter()
        .filter(|other| other.code() == root.code())
        .unique_by(|other| other.line.text.split(':').next());
    finding.evidence.extend(
        different
            .skip(1)
            .take(3)
            .map(|other| format!("There is another error at {}.", other.quote())),
    );
    finding.evidence.extend(consequences(log, &culprits));
    let Some(message) = root.message else { return Some(finding) };

    finding = finding.advise(Remedy::Lasting, message.fix);
    let setting = setting::with(&NcclSetting::new(), message.setting);
    // The text does not say that the job has only one node.
    if setting.is_empty() || Switch::among(&setting).any(|switch| switch.real_fix.is_some()) {
        return Some(finding);
    }
    let costs = Switch::among(&setting).map(|switch| format!(" {}", switch.cost)).join("");
    Some(
        finding
            .advise(Remedy::Workaround, format!("Until then, this setting should help.{costs}"))
            .run(setting::command(&setting)),
    )
}

fn consequences(log: &Log<'_>, culprits: &[&Rank]) -> Option<String> {
    let blamed: BTreeSet<Option<u32>> = culprits.iter().map(|rank| rank.number).collect();
    let others = log
        .errors
        .iter()
        .filter_map(|error| error.rank.number)
        .filter(|&rank| !blamed.contains(&Some(rank)));
    let count = others.unique().count();
    (count > 0).then(|| {
        format!("The errors of {} only follow from this.", words::count(count, "other rank"))
    })
}

fn of_timeout(log: &Log<'_>, timeout: &Timeout<'_>) -> Option<Finding> {
    let (Reason::Late(numbers) | Reason::Silent(numbers) | Reason::Mismatch(numbers)) =
        &timeout.reason
    else {
        return None;
    };
    let ranks = ranks_numbered(log, numbers);
    let ranks = ranks.iter().collect_vec();
    let who = words::capitalised(&job::who(&ranks).unwrap_or("some ranks".into()));
    let waiting = ranks_numbered(log, &timeout.waiting);
    let waiting = job::who(&waiting.iter().collect_vec()).unwrap_or("the other ranks".into());
    let (what, fix) = match timeout.reason {
        Reason::Late(_) => (
            format!(
                "{who} never came to a collective, and {waiting} waited until the watchdog fired. The counts of enqueued work show that. It is a problem in the job, and no fault of the interconnect."
            ),
            "Find what the late rank was doing, with `py-spy dump --pid PID` while it hangs. Every rank must call the same collectives, also around saving and evaluating.",
        ),
        Reason::Silent(_) => (
            format!(
                "{who} printed nothing, while {waiting} waited in a collective until the watchdog fired. So it probably never came to that collective."
            ),
            "Find what the silent rank was doing, with `py-spy dump --pid PID` while it hangs. If it is always on the same GPU, run `sudo topo check` on that node.",
        ),
        _ => (
            format!(
                "{who} called another collective than the others, or the same one with another size. It is a problem in the job, and no fault of the interconnect."
            ),
            "Make every rank call the same collectives in the same order. TORCH_DISTRIBUTED_DEBUG=DETAIL names the call that differs.",
        ),
    };
    let finding = Finding::new(
        Code::JobFails,
        format!("{what} The first timeout is at {}.", timeout.first.place()),
    )
    .blaming_ranks(&ranks)
    .because([format!("The timeout is at {}.", timeout.first.quote())])
    .advise(Remedy::Lasting, fix)
    .advise(Remedy::Next, RECORDER);
    Some(finding)
}

/// The number and the host of some ranks, of which the log may have no line.
fn ranks_numbered(log: &Log<'_>, numbers: &BTreeSet<u32>) -> Vec<Rank> {
    let hosts: BTreeMap<u32, &String> =
        log.run.ranks.iter().filter_map(|rank| rank.number.zip(rank.host.as_ref())).collect();
    numbers
        .iter()
        .map(|number| Rank {
            number: Some(*number),
            host: hosts.get(number).map(|&host| host.clone()),
            ..Rank::default()
        })
        .collect()
}

/// What keeps a log without a finding from passing, with the next step.
pub(crate) fn doubts_of_the_log(case: &Case<'_>, has_finding: bool) -> Vec<Unknown> {
    let Some(log) = &case.log else { return Vec::new() };
    if log.roots.iter().any(|root| root.code() == Some(Code::DriverFailed.name())) {
        return vec![Unknown::gap("driver", "the driver did not start")];
    }
    if has_finding || is_explained_by_setup(log) {
        return Vec::new();
    }
    let quotes = |errors: &[&Error<'_>]| words::some(errors.iter().map(|error| error.quote()), 3);
    let mut doubts = Vec::from_iter(
        unexplained(log).map(|text| Unknown::gap("job", text.trim_end_matches('.'))),
    );
    if let Some(unknown) = non_empty(log.errors.iter().filter(|error| error.kind == Kind::Unknown))
    {
        doubts.push(Unknown::gap(
            "unknown-error",
            format!("the text has an error that topo does not know, at {}", quotes(&unknown)),
        ));
    }
    if let Some(survived) = non_empty(&log.survived) {
        doubts.push(Unknown::limit(
            "survived",
            format!(
                "whether an error matters after which the job went on, at {}",
                quotes(&survived)
            ),
        ));
    }
    doubts
}

fn unexplained(log: &Log<'_>) -> Option<String> {
    const TEST: &str = "Run `sudo topo check --nccl` on each node, which also reads ACS and the IOMMU, the usual causes on PCIe. For a job on several nodes, then run `topo check --cluster`.";
    let Some(root) = log.root() else {
        let stalled =
            non_empty(log.run.ranks.iter().filter(|rank| rank.has_started == Some(false)))?;
        let who = job::who(&stalled).unwrap_or("some ranks".into());
        return Some(format!(
            "the log ends while NCCL is still starting, for {who}. If the job hangs there, see that all ranks were started. {TEST}"
        ));
    };
    let who = |error: &Error<'_>| {
        job::who(&[error.rank]).map(|who| format!(", from {who}")).unwrap_or_default()
    };
    let lost = |error: &Error<'_>| {
        let peer = log
            .peer_in(error.line)
            .map(|peer| format!(" The other end is {peer}."))
            .unwrap_or_default();
        let (cause, fix) = error.message.map_or(("", ""), |message| (message.cause, message.fix));
        format!("at {}{}.{peer} {cause} {fix}", error.quote(), who(error))
    };
    Some(match root.kind {
        Kind::Unknown => return None,
        Kind::Peer => format!("the cause is not in this log. Its first error is {}", lost(root)),
        Kind::Timeout => {
            let timeout = Timeout::of(log)?;
            let waiting = ranks_numbered(log, &timeout.waiting);
            let waiting = job::who(&waiting.iter().collect_vec()).unwrap_or("a rank".into());
            let place = timeout.first.place();
            let peer = log
                .errors
                .iter()
                .find(|error| error.kind == Kind::Peer)
                .map(|error| format!(" A connection was also lost, {}", lost(error)));
            if timeout.reason == Reason::AllWaited {
                format!(
                    "every rank timed out in the same collective, first at {place}. So no rank was late, and the data did not get through, but the log does not show why. {TEST}"
                )
            } else {
                format!(
                    "{waiting} timed out in a collective, first at {place}. A rank that times out is waiting for another, and this log does not show which.{} Give topo the logs of all nodes together. {RECORDER} If no rank is late: {TEST}",
                    peer.unwrap_or_default()
                )
            }
        }
        Kind::Unexplained => format!(
            "the first error is one that topo does not know, at {}{}. It comes from CUDA or NCCL, so it may be the job's fault or the machine's. Run `sudo topo check` on that node",
            root.quote(),
            who(root)
        ),
        _ => format!(
            "the job failed, but the log shows only what followed from that, first at {}{}. Give topo the logs of all nodes together, or run the job again with NCCL_DEBUG=INFO",
            root.quote(),
            who(root)
        ),
    })
}
