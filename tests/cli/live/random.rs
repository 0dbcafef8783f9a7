//! Random faults on random machines: each is found, and nothing else is blamed.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::*;

/// Where a fault strikes, and the flag without which it is never met.
const SITES: [(&str, &str); 14] = [
    ("", ""),
    ("way=copy-read", ""),
    ("way=copy-write", ""),
    ("way=kernel-read via=in-process", ""),
    ("way=kernel-read via=ipc", ""),
    ("way=kernel-write via=ipc", ""),
    ("way=kernel-read via=export", ""),
    ("way=kernel-write via=export", ""),
    ("way=atomic", ""),
    ("way=latency", "--bandwidth"),
    ("when=both-directions", "--concurrent"),
    ("when=together way=copy-write", "--concurrent"),
    ("way=kernel-write via=ipc after=1", "--soak"),
    ("way=kernel-read via=export every=2", "--soak"),
];

const KINDS: [(&str, &str); 8] = [
    ("ones", "broken"),
    ("zeros", "broken"),
    ("drop", "broken"),
    ("flip", "broken"),
    ("crash", "error"),
    ("sticky", "error"),
    ("error=719", "error"),
    ("hang", "hang"),
];

fn is_met(flag: &str, flags: &str) -> bool {
    flags.contains(flag) || flag == "--bandwidth" && flags.contains("--concurrent")
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 0, ..seeded(12) })]

    #[test]
    fn there_is_no_wrong_blame_and_no_miss(
        seed: u64,
        flags in select(&["", "--bandwidth", "--concurrent", "--concurrent --soak 1ms"]),
        faults in prop::collection::vec((any::<(Index, Index)>(), select(&SITES), select(&KINDS)), 1..5),
        bad_gpu in prop::option::weighted(0.3, any::<Index>()),
        unclaimed in any::<(Index, Index)>(),
    ) {
        let mut machine = stand_in::random_machine(seed);
        let gpus = machine.matches(" gpu ").count();
        let pair = |(from, step): (Index, Index)| {
            (from.index(gpus), (from.index(gpus) + 1 + step.index(gpus - 1)) % gpus)
        };
        let (unclaimed, bad_gpu) = (pair(unclaimed), bad_gpu.map(|gpu| gpu.index(gpus)));
        machine += &format!("gpu 0-{} l2-mib=0\ndriver stage-one-way=yes\n", gpus - 1);
        machine += &format!("peers {} {} cuda=no\n", unclaimed.0, unclaimed.1);
        if let Some(gpu) = bad_gpu {
            machine += &format!("fault {gpu} host flip way=kernel-write\n");
        }
        // A couple gets one fault at most, since one direction's failure spares the other company.
        let mut couples = vec![unclaimed];
        let mut injected = BTreeMap::new();
        for (ends, (site, flag), (kind, verdict)) in faults {
            let (from, to) = pair(ends);
            if !couples.contains(&(from, to)) && !couples.contains(&(to, from)) {
                couples.push((from, to));
                machine += &format!("fault {from} {to} {kind} {site}\n");
                if is_met(flag, flags) {
                    injected.insert((from, to), (site, verdict));
                }
            }
        }

        let rig = Rig::new(&machine);
        let output = rig.live(&format!("{CHECK} --format json {IMPATIENT} {flags}")).output().unwrap();
        let run = Run { out: String::from_utf8(output.stdout).unwrap(), err: String::new() };
        let lines: Vec<&str> = machine.lines().filter(|line| line.starts_with("fault")).collect();
        for ((from, to), pair) in run.pairs() {
            let expected = match injected.get(&(from, to)) {
                _ if (from, to) == unclaimed => "unsupported",
                _ if bad_gpu == Some(from) || bad_gpu == Some(to) => "untested",
                Some(("way=atomic", _)) if pair["cuda"]["atomics"] == false => "ok",
                Some((_, verdict)) => verdict,
                None => "ok",
            };
            prop_assert_eq!(text(&pair["verdict"]), expected, "{} to {} {} {:?}", from, to, flags, lines);
        }
        for (number, gpu) in run.json()["gpus"].as_object().unwrap().values().enumerate() {
            prop_assert_eq!(text(&gpu["verdict"]), if bad_gpu == Some(number) { "broken" } else { "ok" });
        }
        prop_assert_eq!(rig.violations(), [""; 0]);
    }
}
