//! Takes the connections and the warnings from the log of NCCL's ranks.

use itertools::Itertools;

use crate::snapshot::NcclConnection;

pub(super) fn connections(log: &str) -> Vec<NcclConnection> {
    log.lines().filter_map(connection).sorted().dedup().collect()
}

/// `Channel 00/0 : 0[0] -> 1[1] [send] via NET/Socket/0`.
fn connection(line: &str) -> Option<NcclConnection> {
    let (before, rest) = line.split_once("NCCL INFO Channel ")?.1.split_once(" -> ")?;
    let rank = |end: &str| end.split_once('[')?.0.parse().ok();
    let via = rest.split_once(" via ")?.1.split(' ').next()?;
    // What follows the kind is a NIC's number or a detail, but for whether it reaches GPU memory.
    let parts = via.split('/').enumerate().filter(|&(index, part)| index < 2 || part == "GDRDMA");
    let via = parts.map(|(_, part)| part).join("/");
    Some(NcclConnection { from: rank(before.rsplit(' ').next()?)?, to: rank(rest)?, via })
}

/// The first few. A healthy NCCL warns that it has no GDRCopy.
pub(super) fn warnings(log: &str) -> Vec<String> {
    let all = log.lines().filter_map(|line| Some(line.split_once("NCCL WARN ")?.1.trim()));
    let telling = all.filter(|warning| !warning.to_lowercase().contains("gdr"));
    telling.unique().take(4).map(|warning| warning.chars().take(300).collect()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_a_connection_is_read_once() {
        let log = "a:1:2 [0] NCCL INFO Channel 00/24 :    0   1\n\
            a:1:2 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM/read\n\
            a:1:2 [0] NCCL INFO Channel 01/0 : 0[0] -> 1[1] via P2P/CUMEM/read\n\
            a:1:2 [0] NCCL INFO Channel 00 : 1[3b000] -> 12[5e000] via SHM/direct/direct\n\
            a:1:2 [0] NCCL INFO Channel 00/0 : 2[2] -> 0[0] [send] via NET/IB/3/GDRDMA comm 0x1\n";
        let read =
            connections(log).into_iter().map(|one| format!("{} {} {}", one.from, one.to, one.via));
        assert_eq!(Vec::from_iter(read), ["0 1 P2P/CUMEM", "1 12 SHM/direct", "2 0 NET/IB/GDRDMA"]);
    }
}
