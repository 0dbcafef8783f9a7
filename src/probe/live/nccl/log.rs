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

/// How one rank's data left the machine, and by which NICs.
pub(super) fn way_out(log: &str) -> (Option<crate::snapshot::Carrier>, Option<String>) {
    use crate::snapshot::Carrier;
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
    // A rank that has no RDMA fails before it connects to one that has.
    let carrier = carrier.or(log.contains("Using network Socket").then_some(Carrier::Tcp));
    (carrier, (!nics.is_empty()).then(|| nics.iter().sorted().dedup().join("+")))
}

/// `NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/IB`. NCCL numbers the NICs that it has fused after those.
fn nic_name<'a>(log: &'a str, network: &str, device: &str) -> Option<&'a str> {
    let list = if network == "Socket" { "NET/Socket : Using" } else { "NET/IB : Using" };
    let listed =
        log.lines().find_map(|line| line.split_once(list)?.1.split_once(&format!("[{device}]")));
    let (_, rest) = log
        .split_once(&format!("Made virtual device [{device}] name="))
        .filter(|_| network != "Socket")
        .or(listed)?;
    rest.split([':', ' ']).next()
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

    #[test]
    fn the_way_out_is_read_with_its_nic() {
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
            assert_eq!(way_out(&format!("{lists}{via}\n")), (Some(carrier), nic.map(String::from)));
        }
    }
}
