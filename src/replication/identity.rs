//! This server's identity and replica set state, as stored in the ledger.

use ring::digest;
use ring::rand::{SystemRandom, generate};
use serde::{Deserialize, Serialize};

use super::cluster::slot_sync::StoredSlotSources;
use super::protocol::{MemberEntry, NodeId, PersistentState, ReplicaSetConfig, StateExtension};

use crate::ledger::{Ledger, Namespace, Record, RecordKey, Scope, namespace_id};
use crate::time::clock::WallTime;

pub static NAMESPACES: [Namespace; 4] = [
    Namespace::of::<StateExtension>(),
    Namespace::of::<StoredIdentity>(),
    Namespace::of::<LegacyReplicaAddresses>(),
    Namespace::of::<StoredSlotSources>(),
];

/// A node ID is a hash of this secret, so knowing a member's ID is not enough to impersonate it.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Secret(pub [u8; 16]);

impl Secret {
    pub fn random() -> Self {
        Self(generate(&SystemRandom::new()).expect("the system gives random bytes").expose())
    }

    pub fn to_node_id(self) -> NodeId {
        let hash = digest::digest(&digest::SHA256, &self.0);
        NodeId::from_le_bytes(*hash.as_ref().first_chunk().expect("a hash has 32 bytes"))
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct StoredIdentity {
    pub secret: Secret,
    pub persistent: PersistentState,
}
crate::first_version!(StoredIdentity);

impl Record for StoredIdentity {
    const NAMESPACE: u8 = namespace_id::MEMBERSHIP;
    const SCOPE: Scope = Scope::Server;
}

crate::first_version!(StateExtension);

impl Record for StateExtension {
    const NAMESPACE: u8 = namespace_id::MEMBERSHIP_EXTENSION;
    const SCOPE: Scope = Scope::Server;
}

impl StateExtension {
    pub fn save(&self, ledger: &Ledger) {
        ledger.put(&RecordKey::SERVER, self, std::time::Duration::ZERO);
    }
}

/// The in-sync replicas, as a ledger of format 1 has them.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct LegacyReplicaAddresses(Vec<String>);
crate::first_version!(LegacyReplicaAddresses);

impl Record for LegacyReplicaAddresses {
    const NAMESPACE: u8 = namespace_id::IN_SYNC_REPLICAS;
    const SCOPE: Scope = Scope::Server;
}

impl StoredIdentity {
    pub fn load(ledger: &Ledger, now: WallTime) -> Self {
        let mut identity = Self::load_or_create(ledger);
        let new_extension = StateExtension { created_at: now.0, ..StateExtension::default() };
        identity.persistent.extension = ledger.get(&RecordKey::SERVER).unwrap_or(new_extension);
        identity
    }

    fn load_or_create(ledger: &Ledger) -> Self {
        ledger.get(&RecordKey::SERVER).unwrap_or_else(|| {
            let (secret, LegacyReplicaAddresses(addresses)) =
                (Secret::random(), ledger.get(&RecordKey::SERVER).unwrap_or_default());
            let members: Vec<_> = addresses
                .into_iter()
                .map(|address| MemberEntry { address, ..MemberEntry::default() })
                .collect();
            let config = ReplicaSetConfig {
                replica_set_id: secret.to_node_id(),
                primary: secret.to_node_id(),
                members,
                ..ReplicaSetConfig::default()
            };
            let config = Some(config).filter(|config| !config.members.is_empty());
            Self { secret, persistent: PersistentState { config, ..PersistentState::default() } }
        })
    }

    pub fn save(&self, ledger: &Ledger) {
        self.persistent.extension.save(ledger);
        ledger.put(&RecordKey::SERVER, self, std::time::Duration::ZERO);
        ledger.remove::<LegacyReplicaAddresses>(&RecordKey::SERVER);
    }
}
