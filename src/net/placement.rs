//! Which cluster slot, and which shard, a key belongs to. Both are part of the stored format.

use sha2::{Digest, Sha256};

pub(crate) const SLOTS: usize = 16384;

/// The part of a key between its first `{` and the next `}`, if that is not empty.
pub(crate) fn hash_tag(key: &str) -> Option<&str> {
    let (tag, _) = key.split_once('{')?.1.split_once('}')?;
    Some(tag).filter(|tag| !tag.is_empty())
}

pub(crate) fn slot(key: &str) -> usize {
    let hashed = hash_tag(key).unwrap_or(key);
    usize::from(crc16::State::<crc16::XMODEM>::calculate(hashed.as_bytes())) % SLOTS
}

/// A key lives on the shard for which this is greatest, so the order of the list does not matter.
pub(super) fn shard_weight(shard: &str, key: &str) -> [u8; 32] {
    let hash = Sha256::new()
        .chain_update(shard)
        .chain_update("\n")
        .chain_update(key);
    hash.finalize().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_match_those_of_cluster_keyslot() {
        let server = fixture::Server::start_with(&["--cluster-enabled", "yes"]);
        for key in [
            "a", "x{t}y", "a{b", "a}b", "a{}b", "}a", "{}{t}", "{{t}}", "锁",
        ] {
            assert_eq!(
                slot(key),
                server.query::<usize>(&["CLUSTER", "KEYSLOT", key]),
                "{key}"
            );
        }
    }

    /// The expected bytes are from `printf 'cache-1:6379\norders:42' | sha256sum`.
    #[test]
    fn the_shard_hash_is_stable() {
        assert_eq!(
            shard_weight("cache-1:6379", "orders:42")[..4],
            [0x53, 0x9b, 0x34, 0x10]
        );
    }
}
