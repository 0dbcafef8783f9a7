//! Turns the root cause in a job's log into a finding, or explains why the log does not show the
//! cause.

use super::*;

const RECORDER: &str = "To see what each rank was doing, use PyTorch's flight recorder: set \
                        TORCH_NCCL_TRACE_BUFFER_SIZE=2000, and read its dumps with `torchfrtrace`.";

/// The findings for the errors in a log. They can have the code of any rule.
pub(crate) fn log_findings(case: &Case<'_>) -> Vec<Finding> {
    let Some((log, root)) = case.log.as_ref().and_then(|log| Some((log, log.root()?))) else {
        return Vec::new();
    };
    if is_explained_by_setup(log) {
        return Vec::new();
    }
    match root.kind {
        // Failures of a machine are independent of each other, so each kind gets its own finding.
        Kind::Host => log
            .roots
            .iter()
            .unique_by(|error| error.code())
            .filter_map(|error| root_cause_finding(log, error))
            .collect(),
        Kind::Timeout => {
            Vec::from_iter(Timeout::of(log).and_then(|timeout| timeout_finding(log, &timeout)))
        }
        _ => Vec::from_iter(root_cause_finding(log, root)),
    }
}

/// Whether the job failed or stalled in a way that a wrong setup of its nodes can cause.
pub(crate) fn may_be_caused_by_setup(log: &Log<'_>) -> bool {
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

/// The network interface that stops the nodes in a log from reaching each other. A single-node job
/// can use any interface, so it has no wrong one.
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
    let nodes_cannot_connect = cannot_connect || nodes.len() > 1 && !has_started;
    WrongInterface::among(nodes).filter(|_| {
        nodes_cannot_connect
            && may_be_caused_by_setup(log)
            && (nodes.len() > 1 || !has_started && log.run.size > Some(ranks.len() as u32))
    })
}

fn is_explained_by_setup(log: &Log<'_>) -> bool {
    let nodes = Setup::in_log(log.run);
    wrong_interface(log, &nodes).is_some()
        || may_be_caused_by_setup(log) && !Difference::among(&nodes).is_empty()
}

fn root_cause_finding(log: &Log<'_>, root: &Error<'_>) -> Option<Finding> {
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
            " This is the job's own error, not a fault of the interconnect."
        }
        _ => "",
    };
    let severity = if code == Code::DriverFailed { Severity::Warning } else { Severity::Fault };
    let mut finding =
        Finding::new(code, format!("{opening}{peer}{cause}{whose}")).with_severity(severity);
    // When two ranks disagree, the rank that reports the error may not be the one that is wrong.
    if root.kind != Kind::Suspect || code != Code::JobFails {
        finding = finding.blaming_ranks(&culprits);
    }
    let others =
        culprits.iter().copied().filter(|&rank| !std::ptr::eq(rank, root.rank)).collect_vec();
    if job::who(&[root.rank]).is_some() {
        finding.evidence.extend(
            job::who(&others)
                .map(|who| format!("The same kind of error was also logged by {who}.")),
        );
    }
    let different = log
        .roots
        .iter()
        .filter(|other| other.code() == root.code())
        .unique_by(|other| other.line.text.split(':').next())
        .unique_by(|other| other.message.map_or(other.line.text.as_str(), |known| known.words));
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
    // Some settings are safe only for a single-node job, and the log does not prove that this is
    // one.
    if setting.is_empty() || Switch::among(&setting).any(|switch| switch.real_fix.is_some()) {
        return Some(finding);
    }
    let costs = Switch::among(&setting).map(|switch| format!(" {}", switch.cost)).join("");
    Some(
        finding
            .advise(
                Remedy::Workaround,
                format!("This setting should help until the cause is fixed.{costs}"),
            )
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
    // A culprit whose number is unknown may be among them, so they cannot be counted.
    let count = if blamed.contains(&None) { 0 } else { others.unique().count() };
    (count > 0).then(|| {
        format!(
            "The errors of {} are only consequences of this.",
            words::count(count, "other rank")
        )
    })
}

fn timeout_finding(log: &Log<'_>, timeout: &Timeout<'_>) -> Option<Finding> {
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
                "{who} never joined a collective operation, and {waiting} waited until the \
                 watchdog timeout. The log's counts of enqueued work show this. It is a problem \
                 in the job, not a fault of the interconnect."
            ),
            "While the job hangs, run `py-spy dump --pid PID` on the late rank to see what it is \
             doing. Every rank must call the same collectives, including in the code that saves \
             checkpoints or runs evaluation.",
        ),
        Reason::Silent(_) => (
            format!(
                "{who} printed nothing, while {waiting} waited in a collective operation until \
                 the watchdog timeout. A rank that prints nothing has probably never joined the \
                 collective."
            ),
            "While the job hangs, run `py-spy dump --pid PID` on the silent rank to see what it \
             is doing. If that rank is always on the same GPU, run `sudo topo check` on its node.",
        ),
        _ => (
            format!(
                "{who} called a different collective operation from the other ranks, or the same \
                 one with a different size. It is a problem in the job, not a fault of the \
                 interconnect."
            ),
            "Make every rank call the same collectives in the same order. Set \
             TORCH_DISTRIBUTED_DEBUG=DETAIL to see which call differs.",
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

/// Makes a `Rank` for each number, with its host if that is known. The log may have no lines from
/// these ranks.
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

/// The reasons why a log without a finding still does not pass, each with the next step.
pub(crate) fn log_unknowns(case: &Case<'_>, has_finding: bool) -> Vec<Unknown> {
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
            format!("the log has an error that topo does not know, at {}", quotes(&unknown)),
        ));
    }
    if let Some(survived) = non_empty(&log.survived) {
        doubts.push(Unknown::limit(
            "survived",
            format!(
                "whether this error matters (the job continued after it), at {}",
                quotes(&survived)
            ),
        ));
    }
    doubts
}

fn unexplained(log: &Log<'_>) -> Option<String> {
    const TEST: &str = "Run `sudo topo check --nccl` on each node. It also checks ACS and the \
                        IOMMU, which are the usual causes on PCIe. If the job has several nodes \
                        and each passes, start `topo check --nccl --cluster FOLDER` on all of them.";
    let Some(root) = log.root() else {
        let stalled =
            non_empty(log.run.ranks.iter().filter(|rank| rank.has_started == Some(false)))?;
        let who = job::who(&stalled).unwrap_or("some ranks".into());
        return Some(format!(
            "the log ends while NCCL is still starting on {who}. If the job hangs there, make \
             sure that all ranks were started. {TEST}"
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
                    "every rank timed out in the same collective, first at {place}. So no rank \
                     was late. The data did not arrive, but the log does not show why. {TEST}"
                )
            } else {
                format!(
                    "{waiting} timed out in a collective, first at {place}. A rank that times out \
                     is waiting for another rank, and this log does not show which one.{} Give \
                     topo the logs of all nodes together. {RECORDER} If no rank is late, test the \
                     machines. {TEST}",
                    peer.unwrap_or_default()
                )
            }
        }
        Kind::Unexplained => format!(
            "the first error is one that topo does not know, at {}{}. It comes from CUDA or NCCL, \
             so the cause may be in the job or in the machine. Run `sudo topo check` on that node",
            root.quote(),
            who(root)
        ),
        _ => format!(
            "the job failed, but the log shows only the consequences and not the cause, first at \
             {}{}. Give topo the logs of all nodes together, or run the job again with \
             NCCL_DEBUG=INFO",
            root.quote(),
            who(root)
        ),
    })
}
