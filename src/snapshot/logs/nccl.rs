//! Reads NCCL's log: its release and settings, its warnings, and how it connected the ranks.

use itertools::Itertools;

use super::{Kind, Line};
use crate::snapshot::{Carrier, Interface, NcclConnection, Rank};

/// The prefixes, after `NCCL INFO`, of the lines that [`Rank::read_facts`] uses. It also uses the
/// lines about a variable that is `set by environment`, and those about a channel.
pub(crate) const FACTS: [&str; 7] = [
    "NCCL version ",
    "Bootstrap: Using ",
    "Bootstrap : Using ",
    "NET/Socket : Using ",
    "NET/IB : Using ",
    "NET/IB : Made virtual device ",
    "Using network ",
];

impl Rank {
    /// Fills in this rank from its own NCCL log.
    pub(crate) fn read_log(&mut self, log: &str) {
        self.read_facts(log);
        if !self.passed() {
            self.log_lines = warnings(log);
        }
    }

    /// Fills in everything from the log except the warnings.
    pub(crate) fn read_facts(&mut self, log: &str) {
        let messages =
            || log.lines().filter_map(|line| Some(line.split_once("NCCL INFO ")?.1.trim()));
        let after =
            |start: &'static str| messages().filter_map(move |text| text.strip_prefix(start));
        self.version = after("NCCL version ").find_map(release);
        self.network = after("Using network ").next().map(String::from);
        let variables = messages().filter_map(assignment);
        self.variables =
            variables.map(|(name, value)| (name.into(), Line::new(value).text)).collect();
        let lists = ["Bootstrap: Using ", "Bootstrap : Using ", "NET/Socket : Using "]
            .into_iter()
            .flat_map(after);
        self.interfaces = lists
            .flat_map(|list| list.split(' '))
            .filter_map(interface)
            .unique_by(|one| one.name.clone())
            .collect();
        self.connections = connections(log);
        (self.carrier, self.nic) = network_transport(log);
    }
}

/// The version that a text starts with: `2.27.5` of `2.27.5+cuda12.9`.
pub(crate) fn release(text: &str) -> Option<String> {
    let number =
        text.split(|c: char| !c.is_ascii_digit() && c != '.').next()?.trim_end_matches('.');
    number.contains('.').then(|| number.into())
}

/// `NCCL_IB_DISABLE set by environment to 1.`
pub(crate) fn assignment(text: &str) -> Option<(&str, &str)> {
    let (name, rest) = text.split_once(' ').filter(|(name, _)| name.starts_with("NCCL_"))?;
    let value = rest.strip_prefix("set by environment to ")?;
    Some((name, value.trim().trim_end_matches('.')))
}

/// `[0]eth0:10.0.0.1<0>`. The name may be printed as a setting, so it must be a plain word.
fn interface(word: &str) -> Option<Interface> {
    let (name, address) = word.rsplit(']').next()?.split_once('<')?.0.split_once(':')?;
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    is_plain.then(|| Interface { name: name.into(), address: address.into(), mtu: None })
}

fn connections(log: &str) -> Vec<NcclConnection> {
    log.lines().filter_map(connection).sorted().dedup().collect()
}

/// `Channel 00/0 : 0[0] -> 1[1] [send] via NET/Socket/0`.
fn connection(line: &str) -> Option<NcclConnection> {
    let (before, rest) = line.split_once("NCCL INFO Channel ")?.1.split_once(" -> ")?;
    let rank = |end: &str| end.split_once('[')?.0.parse().ok();
    let via = rest.split_once(" via ")?.1.split(' ').next()?;
    // After the first two parts come a NIC's number and other details. Only `GDRDMA` is kept,
    // because it shows that the NIC accesses GPU memory directly.
    let parts = via.split('/').enumerate().filter(|&(index, part)| index < 2 || part == "GDRDMA");
    let via = parts.map(|(_, part)| part).join("/");
    Some(NcclConnection { from: rank(before.rsplit(' ').next()?)?, to: rank(rest)?, via })
}

/// How one rank's data left the machine, and by which NICs.
fn network_transport(log: &str) -> (Option<Carrier>, Option<String>) {
    let (mut carrier, mut nics) =
        (log.contains(" via P2P/MNNVL").then_some(Carrier::Nvlink), Vec::new());
    // Such as `IB/3/GDRDMA`, or `AWS Libfabric/0(1)`.
    for (_, via) in log.lines().filter_map(|line| line.split_once(" via NET/")) {
        let Some((network, device)) = via.split(['/', '(']).next_tuple() else { continue };
        carrier = carrier.max(Some(match network {
            "Socket" => Carrier::Tcp,
            _ if via.contains("GDRDMA") => Carrier::GpudirectRdma,
            _ => Carrier::HostMemory,
        }));
        nics.extend(nic_name(log, network, device.trim()));
    }
    // A rank without RDMA fails before it connects to a rank with RDMA, so its log has no `via`
    // line.
    let carrier = carrier.or(log.contains("Using network Socket").then_some(Carrier::Tcp));
    (carrier, (!nics.is_empty()).then(|| nics.iter().sorted().dedup().join("+")))
}

/// NCCL lists its NICs as `[0]mlx5_0:1/IB [1]mlx5_1:1/IB`. Releases 2.20 to 2.23 show the two ports of
/// a card as `[0]={[0] mlx5_0:1/IB, [1] mlx5_1:1/IB}`. Later ones number the fused NICs after the rest.
fn nic_name(log: &str, network: &str, device: &str) -> Option<String> {
    let is_socket = network == "Socket";
    let fused = log.split_once(&format!("Made virtual device [{device}] name="));
    if let Some((_, rest)) = fused.filter(|_| !is_socket) {
        return rest.split(' ').next().map(String::from);
    }
    let heading = if is_socket { "NET/Socket : Using" } else { "NET/IB : Using" };
    let list = log.lines().find_map(|line| Some(line.split_once(heading)?.1))?;
    let number = format!(" [{device}]");
    let mut entries = list.split(&number).skip(1);
    // A space follows the number of a port within braces.
    let entry = entries.find(|entry| !entry.starts_with(' '))?;
    let ports = match entry.strip_prefix("={") {
        Some(_) => list.split_once(&format!(" [{device}]={{"))?.1.split('}').next()?,
        None => entry.split(' ').next()?,
    };
    Some(ports.split(' ').filter_map(|word| Some(word.split_once(':')?.0)).unique().join("+"))
}

/// The first few warnings, except those that a healthy NCCL prints too. Some `INFO` lines are
/// included, because NCCL retries a connection for up to a minute before it warns.
fn warnings(log: &str) -> Vec<Line> {
    const MOST: usize = 8;
    let relevant = log.lines().filter_map(|line| match line.split_once("NCCL WARN ") {
        Some((_, text)) => Some(text).filter(|text| Kind::of(text) != Kind::Harmless),
        None => {
            Some(line.split_once("NCCL INFO ")?.1).filter(|text| is_worth_keeping(Kind::of(text)))
        }
    });
    let without_numbers = |text: &&str| text.replace(|c: char| c.is_ascii_digit(), "");
    relevant.unique_by(without_numbers).take(MOST).map(Line::new).collect()
}

/// Whether the last thing that NCCL has logged is a known error, ignoring the call trace that
/// follows an error.
pub(crate) fn ends_with_known_error(log: &str) -> bool {
    let is_trace = |line: &&str| {
        line.split_once(" -> ")
            .is_some_and(|(place, _)| place.contains(".cc:") || place.contains(".h:"))
    };
    let last = log.lines().rfind(|line| line.contains("NCCL ") && !is_trace(line));
    last.is_some_and(|line| Kind::of(line) <= Kind::Peer)
}

/// Whether a line of this kind is worth keeping, although its level is only `INFO`.
pub(crate) fn is_worth_keeping(kind: Kind) -> bool {
    matches!(kind, Kind::Suspect | Kind::Peer | Kind::Clue)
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

    #[test]
    fn the_network_transport_is_read_with_its_nic() {
        use crate::snapshot::Carrier::*;
        let lists = "NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_4:1/RoCE [RO]; OOB eth0:10.0.0.1<0>\n\
   NET/IB : Made virtual device [2] name=mlx5_0+mlx5_4 speed=800000 ndevs=2\n\
   NET/Socket : Using [0]eth0:10.0.0.1<0>\nChannel 00/0 : 0[0] -> 1[0] [send] via ";
        let cases = [
            ("NET/IB/1/GDRDMA", GpudirectRdma, Some("mlx5_4")),
            ("NET/IBext_v8/0(3)", HostMemory, Some("mlx5_0")),
            ("NET/IB/2/GDRDMA(PCI)/Shared", GpudirectRdma, Some("mlx5_0+mlx5_4")),
            ("NET/Socket/0", Tcp, Some("eth0")),
            ("NET/AWS Libfabric/7/GDRDMA", GpudirectRdma, None),
            ("P2P/MNNVL", Nvlink, None),
        ];
        for (via, carrier, nic) in cases {
            assert_eq!(
                network_transport(&format!("{lists}{via}\n")),
                (Some(carrier), nic.map(String::from))
            );
        }
    }

    #[test]
    fn the_two_ports_of_a_merged_card_are_named_together() {
        let list = "NET/IB : Using [0]={[0] mlx5_0:1/RoCE, [1] mlx5_1:1/RoCE} [1]={[2] mlx5_2:1/RoCE, \
            [3] mlx5_3:1/RoCE} [2]mlx5_4:1/RoCE [RO]; OOB eth0:10.0.0.1<0>";
        let names = ["0", "1", "2", "3"].map(|device| nic_name(list, "IB", device));
        let due = [Some("mlx5_0+mlx5_1"), Some("mlx5_2+mlx5_3"), Some("mlx5_4"), None];
        assert_eq!(names, due.map(|name| name.map(String::from)));
    }
}
