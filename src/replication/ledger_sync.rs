//! Ledger upload: a replica sends its ledger to its primary, one page with each heartbeat.
//!
//! The sender keeps a page until the response to that page arrives, and a merge is idempotent, so
//! requests and responses may be lost or repeated.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::protocol::{
    HeartbeatRequest, HeartbeatResponse, InboundHeartbeat, Intent, Node, NodeId, ProtocolSettings,
};
use crate::ledger::{ExportFilter, Ledger, ScanCursor};
use crate::recovery::DataEpoch;
use crate::time::clock::Uptime;

const MAX_SESSIONS: usize = 1000;
const MAX_LOGGED_OVERLAPS: usize = 1000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct UploadPage {
    /// The term of the primary that received the previous pages.
    pub term: u64,
    pub records: Vec<ByteBuf>,
    pub is_last: bool,
}

/// A replica's upload to its primary.
#[derive(Default)]
pub struct UploadSender(Option<OutboundSession>);

#[derive(Default)]
struct OutboundSession {
    cursor: ScanCursor,
    page: UploadPage,
    /// [`HeartbeatRequest::is_complete`] at the start of the upload.
    is_complete: bool,
}

impl UploadSender {
    /// Returns the page to send with `request`, if an upload is running.
    pub fn attach_page(&self, request: &mut HeartbeatRequest) -> Option<UploadPage> {
        let session = self.0.as_ref()?;
        request.is_complete = session.is_complete;
        Some(session.page.clone())
    }

    /// `response` must be the one to the latest request.
    pub fn handle_response(
        &mut self,
        response: &HeartbeatResponse,
        node: &mut Node,
        ledger: &Ledger,
        page_size: usize,
    ) {
        let term = match *response {
            HeartbeatResponse::UploadLedger { term, .. } => term,
            HeartbeatResponse::RetryLater => return,
            _ => return self.0 = None,
        };
        self.0.take_if(|session| session.page.term != term || session.page.is_last);
        let session = self.0.get_or_insert_with(|| OutboundSession {
            is_complete: node
                .build_request(Intent::Follow)
                .is_some_and(|request| request.is_complete),
            ..OutboundSession::default()
        });
        let page = ledger.export(ExportFilter::Member, &mut session.cursor, page_size);
        let records = page.encode().into_iter().map(ByteBuf::from).collect();
        session.page = UploadPage { term, records, is_last: page.is_last };
    }
}

/// A primary's uploads: one session for each peer.
#[derive(Default)]
pub struct UploadReceiver {
    sessions: BTreeMap<NodeId, InboundSession>,
}

struct InboundSession {
    /// The primary's term and the sender's run.
    id: (u64, u64),
    last_sequence: u64,
    has_new_records: bool,
    /// Some pages are merged, and the last one is not.
    is_partly_merged: bool,
    /// How many more overlaps to log. 0 unless the ledger is from another replica set, whose grants
    /// this one may have repeated.
    overlap_log_budget: usize,
}

pub enum NextStep {
    Respond(HeartbeatResponse),
    /// Merge the page into the ledger, and then call [`UploadReceiver::complete_page`].
    MergePage,
}

/// An upload has no keys, so the dataset may lack what the sender changed between these epochs.
#[derive(Debug, PartialEq)]
pub struct MissedEpochs {
    pub own: DataEpoch,
    pub remote: DataEpoch,
}

impl UploadReceiver {
    pub fn handle_heartbeat(
        &mut self,
        node: &mut Node,
        heartbeat: &InboundHeartbeat,
        page: Option<&UploadPage>,
        settings: &ProtocolSettings,
        now: Uptime,
    ) -> NextStep {
        let own_set_id = node.as_primary().map(|primary| primary.config.replica_set_id);
        let is_foreign = heartbeat
            .request
            .config
            .as_ref()
            .is_some_and(|config| Some(config.replica_set_id) != own_set_id);
        let response = node.handle_heartbeat(heartbeat, false, settings, now);
        let HeartbeatResponse::UploadLedger { term, .. } = response else {
            return NextStep::Respond(response);
        };
        let (id, sequence) = ((term, heartbeat.request.run_id), heartbeat.request.sequence);
        if self.sessions.len() >= MAX_SESSIONS {
            self.sessions.pop_first();
        }
        let overlap_log_budget = if is_foreign { MAX_LOGGED_OVERLAPS } else { 0 };
        let new_session = InboundSession {
            id,
            last_sequence: 0,
            has_new_records: false,
            is_partly_merged: false,
            overlap_log_budget,
        };
        let session = self.sessions.entry(heartbeat.id).or_insert(new_session);
        let is_same_session = session.id == id && session.last_sequence > 0;
        if is_same_session && sequence <= session.last_sequence {
            return NextStep::Respond(HeartbeatResponse::RetryLater);
        }
        (session.id, session.last_sequence) = (id, sequence);
        // A last page with no session may be a delayed one from an earlier run. The response makes
        // a live sender start again.
        match page.is_some_and(|page| page.term == term && (is_same_session || !page.is_last)) {
            true => NextStep::MergePage,
            false => NextStep::Respond(response),
        }
    }

    /// Whether an upload in the primary's `term` has begun and not ended.
    pub fn has_partial_upload(&self, term: u64) -> bool {
        self.sessions.values().any(|session| session.is_partly_merged && session.id.0 == term)
    }

    /// Passes to `log` what both `ledger` and `page` have granted. Call it before the page is merged.
    pub fn report_overlaps(
        &mut self,
        sender: NodeId,
        ledger: &Ledger,
        page: &UploadPage,
        log: impl Fn(&str),
    ) {
        let budget =
            &mut self.sessions.get_mut(&sender).expect("a page has a session").overlap_log_budget;
        for payload in &page.records {
            let overlaps = if *budget > 0 { ledger.find_overlaps(payload) } else { Vec::new() };
            overlaps.iter().take(*budget).for_each(|overlap| log(overlap));
            *budget = budget.saturating_sub(overlaps.len());
        }
    }

    /// Returns the response, and what the dataset may lack if the upload has ended.
    pub fn complete_page(
        &mut self,
        node: &mut Node,
        heartbeat: &InboundHeartbeat,
        page: &UploadPage,
        has_changed_ledger: bool,
        settings: &ProtocolSettings,
        now: Uptime,
    ) -> (HeartbeatResponse, Option<MissedEpochs>) {
        let session = self.sessions.get_mut(&heartbeat.id).expect("a page has a session");
        session.has_new_records |= has_changed_ledger;
        session.is_partly_merged = !page.is_last;
        let config = &node.as_primary().expect("only a primary merges a page").config;
        if !page.is_last {
            return (HeartbeatResponse::UploadLedger { primary: node.id, term: page.term }, None);
        }
        let (own, remote) = (config.initial_data_epoch, heartbeat.request.data_epoch);
        // A sale's record does not change with each order, so only the data epochs can show a loss.
        let may_lack_data = std::mem::take(&mut session.has_new_records) || config.doubt.is_some();
        let missed = (may_lack_data && remote > own)
            .then_some(MissedEpochs { own: DataEpoch(own), remote: DataEpoch(remote) });
        (node.handle_heartbeat(heartbeat, true, settings, now), missed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replication::protocol::{AdmissionState, PersistentState, StartOptions};

    const NOW: Uptime = Uptime(1000);
    const SETTINGS: ProtocolSettings =
        ProtocolSettings { grace: 30_000, confirm_timeout: 1000, ignored_addresses: Vec::new() };

    fn start_node(id: NodeId, target: Option<String>) -> Node {
        let options = StartOptions {
            id,
            run_id: id,
            persistent: PersistentState::default(),
            target,
            startup_wait: Some(0),
            replica_wait: 0,
            has_lost_members: false,
            is_cluster: false,
            data_epoch: 0,
        };
        Node::start(options, NOW)
    }

    /// A primary with a new ledger, whose term is 1.
    struct Fixture(Node, UploadReceiver);

    impl Fixture {
        /// `page` is `(is_last, has_new_records)`. Returns `None` if no page is merged.
        fn send(
            &mut self,
            id: NodeId,
            sequence: u64,
            page: Option<(bool, bool)>,
        ) -> Option<Option<MissedEpochs>> {
            let request = start_node(id, Some("p:1".into())).build_request(Intent::Follow).unwrap();
            let request =
                &HeartbeatRequest { sequence, has_records: true, data_epoch: 7, ..request };
            let heartbeat =
                InboundHeartbeat { id, address: &format!("r:{id}"), request, max_grant_offset: 0 };
            let is_new = page.is_some_and(|(_, is_new)| is_new);
            let page =
                page.map(|(is_last, _)| UploadPage { term: 1, records: Vec::new(), is_last });
            let Self(node, receiver) = self;
            let step = receiver.handle_heartbeat(node, &heartbeat, page.as_ref(), &SETTINGS, NOW);
            matches!(step, NextStep::MergePage).then(|| {
                receiver.complete_page(node, &heartbeat, &page.unwrap(), is_new, &SETTINGS, NOW).1
            })
        }
    }

    #[test]
    fn concurrent_uploads_share_no_state() {
        let mut fixture = Fixture(start_node(1, None), UploadReceiver::default());
        assert_eq!([2, 3].map(|id| fixture.send(id, 1, None)), [None, None]);
        assert_eq!(fixture.send(2, 2, Some((false, true))), Some(None));
        assert_eq!(fixture.send(3, 2, Some((true, false))), Some(None));
        assert_eq!(fixture.0.get_admission_state(NOW), AdmissionState::Wait);
        let missed = MissedEpochs { own: DataEpoch::NONE, remote: DataEpoch(7) };
        assert_eq!(fixture.send(2, 3, Some((true, false))), Some(Some(missed)));
        assert_eq!(fixture.0.get_admission_state(NOW), AdmissionState::Open);
    }

    #[test]
    fn repeated_or_unsolicited_last_page_completes_no_upload() {
        let mut fixture = Fixture(start_node(1, None), UploadReceiver::default());
        assert_eq!(fixture.send(2, 5, Some((true, false))), None);
        assert_eq!(fixture.send(2, 5, Some((true, false))), None);
        assert_eq!(fixture.send(2, 6, Some((true, false))), Some(None));
    }
}
