//! Finds which user of this machine is at the other end of a TCP connection, by the kernel's sock_diag(7).
//! src/transport/auth/local_user.rs admits local clients by it.
//!
//! /proc/net/tcp has the same information, but reading it walks all sockets and takes tens of milliseconds.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};

use bytemuck::{Pod, Zeroable};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, socket_with};

const SOCK_DIAG_BY_FAMILY: u16 = 20;

/// `struct nlmsghdr`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct NetlinkHeader {
    len: u32,
    kind: u16,
    flags: u16,
    sequence_and_sender: [u32; 2],
}

/// `struct inet_diag_sockid`. Ports and addresses are in network order, the socket's own first.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct SocketId {
    ports: [u16; 2],
    addresses: [[u8; 16]; 2],
    interface: u32,
    cookie: [u32; 2],
}

/// A header and `struct inet_diag_req_v2`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct DiagRequest {
    header: NetlinkHeader,
    family: u8,
    protocol: u8,
    extensions: u16,
    states: u32,
    id: SocketId,
}

/// A header and `struct inet_diag_msg`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct DiagResponse {
    header: NetlinkHeader,
    state_and_counters: [u8; 4],
    id: SocketId,
    timer_and_queues: [u32; 3],
    uid: u32,
    inode: u32,
}

/// Returns the address as `inet_diag_sockid` holds it: an IPv4 address fills the first four bytes.
fn octets(address: SocketAddr) -> [u8; 16] {
    match address.ip().to_canonical() {
        IpAddr::V4(address) => (u128::from(address.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(address) => address.octets(),
    }
}

/// Returns the id of the user who owns the socket that connects `peer` to `local`.
pub fn socket_owner(peer: SocketAddr, local: SocketAddr) -> io::Result<u32> {
    let (ports, addresses) = ([peer, local].map(|end| end.port().to_be()), [peer, local].map(octets));
    let header = NetlinkHeader {
        len: size_of::<DiagRequest>() as u32,
        kind: SOCK_DIAG_BY_FAMILY,
        flags: libc::NLM_F_REQUEST as u16,
        sequence_and_sender: [0; 2],
    };
    let request = DiagRequest {
        header,
        family: if peer.ip().to_canonical().is_ipv4() { libc::AF_INET } else { libc::AF_INET6 } as u8,
        protocol: libc::IPPROTO_TCP as u8,
        extensions: 0,
        states: u32::MAX,
        id: SocketId { ports, addresses, interface: 0, cookie: [u32::MAX; 2] },
    };
    let kernel =
        socket_with(AddressFamily::NETLINK, SocketType::DGRAM, SocketFlags::CLOEXEC, Some(netlink::SOCK_DIAG))?;
    // The kernel has queued its response by the time that `send` returns.
    rustix::net::send(&kernel, bytemuck::bytes_of(&request), SendFlags::empty())?;
    let mut response = DiagResponse::zeroed();
    rustix::net::recv(&kernel, bytemuck::bytes_of_mut(&mut response), RecvFlags::DONTWAIT)?;
    // If the socket is gone, the kernel describes a listener on the same port instead. It also names root as the owner
    // of a socket that has been closed.
    let is_live_peer = response.header.kind == SOCK_DIAG_BY_FAMILY && response.id.ports == ports && response.inode != 0;
    match is_live_peer {
        true => Ok(response.uid),
        false => Err(io::Error::new(ErrorKind::NotFound, "the kernel names no program at its other end")),
    }
}
