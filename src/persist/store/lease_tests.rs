//! Tests of how a session's lease passes between servers. Two [`Store`]s on one temporary folder stand for two servers:
//! the holder, which has the lease first, and the taker, which wants it.
//!
//! The tests run on tokio's paused clock. That clock jumps ahead only when every task waits for a timer, and stands
//! still during the folder's blocking operations, so the measured times do not depend on the disk. The limits are
//! written out as numbers because docs/store.md promises them.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tempfile::TempDir;
use tokio::time::{Instant, sleep, timeout};

use super::{
    AcquiredLease, BlobScope, CallEnd, Lease, LeaseIntent, LeaseLost, PreviousLease, Record, SaveTransaction,
    SessionPath, Store, StoredOutput,
};
use crate::config::{StoreConfig, StoreLocation};

const SECOND: Duration = Duration::from_secs(1);

struct TwoServers {
    holder: Arc<Store>,
    taker: Arc<Store>,
    folder: TempDir,
}

impl TwoServers {
    /// Returns the two servers, and the holder's lease on a new session.
    async fn start() -> (Self, Arc<Lease>) {
        let folder = TempDir::new().unwrap();
        let config = StoreConfig {
            location: StoreLocation::Folder(folder.path().into()),
            keep: Duration::ZERO,
            is_keep_chosen: false,
            max_owner_bytes: u64::MAX,
            saves_all: true,
        };
        let (holder, taker) = (Store::new(&config).unwrap(), Store::new(&config).unwrap());
        let taken = take(&holder).await.unwrap();
        assert_eq!(taken.previous_lease, PreviousLease::None);
        (Self { holder, taker, folder }, taken.lease.into())
    }

    /// Returns the session's record as the folder has it. Every write changes this text, by its `revision`.
    fn record_json(&self) -> String {
        std::fs::read_to_string(self.folder.path().join(session_path().record_path())).unwrap()
    }

    fn record(&self) -> Record {
        Record::parse(self.record_json().as_bytes()).unwrap()
    }

    fn is_held_by(&self, server: &Store) -> bool {
        self.record().holder.as_ref() == Some(&server.heartbeat.id)
    }
}

fn session_path() -> SessionPath {
    SessionPath::new(&SessionPath::group("local", Some("work")), "analysis")
}

async fn take(server: &Arc<Store>) -> anyhow::Result<AcquiredLease> {
    let blank = Record::new(Some("work".into()), "analysis".into());
    let taken = server.take(&session_path(), blank, LeaseIntent::Use).await?;
    assert!(taken.write_error.is_none(), "the lease was not written: {:?}", taken.write_error);
    Ok(taken)
}

/// Commits a save after call number `call`, with `content` in place of a manifest.
async fn save(lease: &Arc<Lease>, call: u64, content: &'static str) -> anyhow::Result<()> {
    let transaction = SaveTransaction::begin(lease.clone()).await?;
    let manifest = transaction.put(BlobScope::Own, Bytes::from(content)).await?;
    transaction
        .commit(manifest, &[], Vec::new(), CallEnd::now(call, "`x = 1`".into(), Default::default()), Vec::new())
        .await
}

/// Returns the content that [`save`] stored for the session's current save.
async fn saved_content(lease: &Lease) -> Bytes {
    lease.store.fetch(&lease.record().save.expect("the session has a save").manifest).await.unwrap()
}

#[track_caller]
fn assert_lease_lost(outcome: anyhow::Result<()>) {
    let error = outcome.expect_err("the lease still works");
    assert!(error.is::<LeaseLost>(), "{error:#}");
}

/// Asserts that at least `seconds` have passed since `start`, and less than one second more.
#[track_caller]
fn assert_took(start: Instant, seconds: u64) {
    let elapsed = start.elapsed();
    assert_eq!(elapsed.as_secs(), seconds, "{elapsed:?} have passed");
}

#[tokio::test(start_paused = true)]
async fn a_released_lease_passes_at_once_with_the_record_intact() {
    let (servers, lease) = TwoServers::start().await;
    save(&lease, 2, "state").await.unwrap();
    let unread = StoredOutput { output: "tick\n".into(), ..StoredOutput::default() };
    lease.release(3, Duration::ZERO, unread).await.unwrap();
    let released = servers.record();
    assert!(lease.is_released() && released.holder.is_none());

    let start = Instant::now();
    let taken = take(&servers.taker).await.unwrap();
    assert_eq!((taken.previous_lease, start.elapsed()), (PreviousLease::Released, Duration::ZERO));
    assert!(servers.is_held_by(&servers.taker));

    let record = servers.record();
    assert!(record.term > released.term && record.claim != released.claim);
    assert_eq!((record.created, record.used), (released.created, released.used));
    assert_eq!((record.calls, record.stored_output.output.as_str()), (3, "tick\n"));
    assert_eq!(saved_content(&taken.lease).await, "state");
    assert_lease_lost(lease.confirm().await);
}

#[tokio::test(start_paused = true)]
async fn a_holder_is_asked_for_a_wanted_session_and_the_taker_gets_it_after_the_release() {
    let (servers, lease) = TwoServers::start().await;
    assert!(timeout(5 * SECOND, lease.wanted()).await.is_err(), "nobody has asked yet");

    let start = Instant::now();
    let finish_call_and_release = async {
        timeout(SECOND, lease.wanted()).await.expect("the holder is asked");
        sleep(2 * SECOND).await;
        assert!(servers.is_held_by(&servers.holder));
        lease.release(7, Duration::ZERO, StoredOutput::default()).await.unwrap();
    };
    let ((), taken) = tokio::join!(finish_call_and_release, take(&servers.taker));

    let taken = taken.unwrap();
    assert_took(start, 2);
    assert_eq!((taken.previous_lease, taken.lease.record().calls), (PreviousLease::Released, 7));
    assert!(servers.is_held_by(&servers.taker));
}

#[tokio::test(start_paused = true)]
async fn a_holder_that_answers_but_never_lets_go_keeps_its_lease() {
    let (servers, lease) = TwoServers::start().await;
    let (record_before, start) = (servers.record_json(), Instant::now());

    let error = take(&servers.taker).await.err().expect("the taker gives up");
    assert_took(start, 30);
    assert!(error.to_string().starts_with("another server holds the session"), "{error:#}");
    assert_eq!(servers.record_json(), record_before);

    save(&lease, 1, "state").await.unwrap();
    assert!(servers.is_held_by(&servers.holder));
}

#[tokio::test(start_paused = true)]
async fn a_frozen_holder_loses_its_lease_after_ten_seconds_and_cannot_write_again() {
    let (servers, lease) = TwoServers::start().await;
    save(&lease, 1, "first").await.unwrap();
    let frozen = servers.holder.heartbeat.freeze().await;
    // The ten seconds count from the request, however long the holder has been frozen before.
    sleep(60 * SECOND).await;

    let start = Instant::now();
    let taken = take(&servers.taker).await.unwrap();
    assert_took(start, 10);
    assert_eq!(taken.previous_lease, PreviousLease::Broken);
    assert!(servers.is_held_by(&servers.taker));

    let takers_record = servers.record_json();
    drop(frozen);
    // The first write is refused by the store. The lease then knows that it is lost.
    assert_lease_lost(lease.write(|record| record.calls = 99).await);
    assert_lease_lost(save(&lease, 2, "second").await);
    assert_lease_lost(lease.clear().await);
    assert_lease_lost(lease.delete().await);
    assert_eq!(servers.record_json(), takers_record);
    assert_eq!(saved_content(&taken.lease).await, "first");
}

#[tokio::test(start_paused = true)]
async fn a_holder_that_thaws_within_ten_seconds_keeps_its_lease() {
    let (servers, lease) = TwoServers::start().await;
    let frozen = servers.holder.heartbeat.freeze().await;
    let thaw = async {
        sleep(9 * SECOND).await;
        drop(frozen);
    };
    let ((), taken) = tokio::join!(thaw, timeout(12 * SECOND, take(&servers.taker)));

    assert!(taken.is_err(), "the taker is still waiting");
    lease.confirm().await.unwrap();
    assert!(servers.is_held_by(&servers.holder));
}

#[tokio::test(start_paused = true)]
async fn the_lease_of_a_server_that_has_left_passes_at_once_as_broken() {
    let (servers, _lease) = TwoServers::start().await;
    servers.holder.leave().await;

    let start = Instant::now();
    let taken = take(&servers.taker).await.unwrap();
    assert_eq!((taken.previous_lease, start.elapsed()), (PreviousLease::Broken, Duration::ZERO));
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_was_dropped_without_a_release_passes_within_a_second_as_broken() {
    let (servers, lease) = TwoServers::start().await;
    drop(lease);

    let start = Instant::now();
    let taken = take(&servers.taker).await.unwrap();
    assert_took(start, 0);
    assert_eq!(taken.previous_lease, PreviousLease::Broken);
}

#[tokio::test(start_paused = true)]
async fn confirming_a_lease_writes_nothing_within_one_epoch() {
    let (servers, lease) = TwoServers::start().await;
    let record_before = servers.record_json();
    lease.confirm().await.unwrap();

    sleep(20 * SECOND).await;
    lease.confirm().await.unwrap();

    // A gap of less than five seconds in the heartbeat does not end the epoch.
    let frozen = servers.holder.heartbeat.freeze().await;
    sleep(4 * SECOND).await;
    drop(frozen);
    lease.confirm().await.unwrap();
    assert_eq!(servers.record_json(), record_before);
}

#[tokio::test(start_paused = true)]
async fn confirming_a_lease_writes_once_after_the_heartbeat_has_lapsed() {
    let (servers, lease) = TwoServers::start().await;
    for has_heartbeat_resumed in [false, true] {
        let revision = servers.record().revision;
        let frozen = servers.holder.heartbeat.freeze().await;
        sleep(6 * SECOND).await;
        drop(frozen);
        if has_heartbeat_resumed {
            sleep(SECOND).await;
        }
        assert_eq!(servers.holder.is_answering(), has_heartbeat_resumed);

        for _ in 0..2 {
            lease.confirm().await.unwrap();
            assert_eq!(servers.record().revision, revision + 1);
        }
    }
}
