//! Prints MariaDB's UUID and INET types, which the log holds as bytes in network order.

use std::io::Write;
use std::net::Ipv4Addr;

/// Appends a UUID in lower case, with hyphens.
pub fn write_uuid(out: &mut Vec<u8>, bytes: [u8; 16]) {
    let groups = [0..4, 4..6, 6..8, 8..10, 10..16].map(|group| hex::encode(&bytes[group]));
    out.extend_from_slice(groups.join("-").as_bytes());
}

/// Appends an IPv4 address in dotted form.
pub fn write_inet4(out: &mut Vec<u8>, bytes: [u8; 4]) {
    let _ = write!(out, "{}", Ipv4Addr::from(bytes));
}

/// Appends an IPv6 address as MariaDB prints it. Unlike RFC 5952, that shortens even a single group of zeros, and has
/// the form `::a.b.c.d`.
pub fn write_inet6(out: &mut Vec<u8>, bytes: [u8; 16]) {
    let groups: [u16; 8] = std::array::from_fn(|index| u16::from_be_bytes([bytes[index * 2], bytes[index * 2 + 1]]));
    let zeros_from = |start: usize| groups[start..].iter().take_while(|group| **group == 0).count();
    let gap = (0..8).rev().max_by_key(|start| zeros_from(*start)).unwrap_or(0);
    let length = zeros_from(gap);
    let [.., a, b, c, d] = bytes;
    if gap == 0 && (length == 6 || (length == 5 && groups[5] == 0xffff)) {
        out.extend_from_slice(if length == 6 { b"::" } else { b"::ffff:" });
        return write_inet4(out, [a, b, c, d]);
    }
    for (index, group) in groups.iter().enumerate() {
        let in_gap = (gap..gap + length).contains(&index);
        if in_gap && index == gap {
            out.extend_from_slice(b"::");
        } else if !in_gap {
            let follows_group = index > 0 && (length == 0 || index != gap + length);
            let _ = write!(out, "{}{group:x}", if follows_group { ":" } else { "" });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::written;
    use std::net::Ipv6Addr;

    #[test]
    fn the_first_longest_run_of_zeros_is_shortened() {
        for text in ["::", "::2", "1::", "1::2:3:4:5:6:7", "1::2:0:0:3:4", "0:0:1::", "::1.2.3.4", "::ffff:0.0.0.0"] {
            assert_eq!(written(|out| write_inet6(out, text.parse::<Ipv6Addr>().unwrap().octets())), text);
        }
    }
}
