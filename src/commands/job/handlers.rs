use super::claim_options::ClaimOptions;

use super::ledger_record;
use super::run::{ClaimDecision, Run, RunResult, RunState, Trigger};

use super::value::Job;
use crate::blocking::barrier;
use crate::codec::Versioned;

use crate::invalid;
use crate::ledger::RecordKey;
use crate::recovery::{self, Cause, data_epoch};
use crate::request::args::parse_digits;
use crate::request::{
    Arg, Call, DurabilityRequirement, Error, Expiry, Grant, GrantHooks, Key, Notification, Outcome,
    Quoted, Reply, Result,
};
use crate::time::clock::{Millis, WallTime};

pub static CLAIMED: Notification = Notification::new(c"job.claim");
pub static EXTENDED: Notification = Notification::new(c"job.extend");
pub static DONE: Notification = Notification::new(c"job.done");
pub static FORGOTTEN: Notification = Notification::new(c"job.forget");
pub static FAILED: Notification = Notification::new(c"job.fail");

/// A smaller skew, such as between two servers after a failover, only delays claims and is not
/// reported as an error.
const MAX_CLOCK_SKEW_MS: Millis = 60_000;

static RUN_HOOKS: GrantHooks = GrantHooks { is_held: is_run_current, rollback: None };

pub fn claim_tick(call: &Call) -> Result<Outcome> {
    let [name, token] = call.operands();
    let token = token.parse_new_token()?;
    let (key, run) = {
        // Opening a key does not call back into the job state, so it can stay borrowed.
        let options_cache = &mut call.job.0.borrow_mut().options_cache;
        let options = options_cache
            .get_or_parse(&[], call.arguments_from(3), || ClaimOptions::parse(call))?;
        let trigger = options.get_trigger_at(call, call.now())?;
        if options.is_dry_run {
            return Ok(Outcome::NIL);
        }
        let mut key = open_job(call, name)?;
        let (latest_run, Some(trigger)) = (get_latest_run(&mut key)?, trigger) else {
            return Ok(Outcome::NIL);
        };
        let run = match options.decide_claim(latest_run, token, trigger, call.now()) {
            ClaimDecision::Refused => return reject_claim(call, name, latest_run),
            ClaimDecision::Repeated(tick) => {
                return barrier::admit_grant(call, DurabilityRequirement::DISK_AND_REPLICAS)
                    .map(|()| grant_run(Reply::decimal(tick.0)));
            }
            ClaimDecision::Renewed(run) | ClaimDecision::Granted(run) => run,
        };
        let status = recovery::get_status(call, &RecordKey::new(call.db(), name.bytes));
        if let Some(doubt) = status.find_latest_doubt(Cause::affects_ledger)
            && options.may_conflict(call, &run, doubt.since)?
        {
            return Err(make_doubt_error(&run, trigger, doubt.cause));
        }
        (key, run)
    };
    barrier::admit_grant(call, DurabilityRequirement::DISK_AND_REPLICAS)?;
    let granted_time = Reply::decimal(run.get_granted_time().0);
    store_run(call, key, run, &CLAIMED).map(|()| grant_run(granted_time))
}

fn make_doubt_error(run: &Run, trigger: Trigger, cause: Cause) -> Error {
    let cause = cause.get_description();
    Error::Unsure(match trigger {
        Trigger::Tick(_) => format!(
            "tick {} may have been granted, because {cause}: the next tick is granted as usual, and this one after SERIALOCK.RESUME",
            run.tick.0
        ),
        _ => format!(
            "a run may have been granted, because {cause}: the next is granted when its LEASE and any DELAY have passed, or after SERIALOCK.RESUME"
        ),
    })
}

/// Replies nil, or an error if `latest_run` was claimed in the future, since that run blocks every
/// claim until the clock reaches it.
fn reject_claim(call: &Call, name: Arg, latest_run: Option<&Run>) -> Result<Outcome> {
    match latest_run.map(|run| run.claimed_at - call.now()) {
        Some(skew_ms @ MAX_CLOCK_SKEW_MS..) => Err(invalid!(
            "the latest run was claimed {} s after the present time, so the server's clock was or is wrong: correct it, or run JOB.FORGET {}",
            skew_ms / 1000,
            Quoted(name.bytes)
        )),
        _ => Ok(Outcome::NIL),
    }
}

/// Does not wait for durability: if a crash or failover loses the change, the job keeps its
/// previous state.
pub fn forget_job(call: &Call) -> Result<Outcome> {
    let [name] = call.operands();
    let mut key = call.open_for_write(name)?;
    let exists = key.value::<Job>()?.is_some();
    if exists || ledger_record::load_record(call, call.db(), name.bytes).run.is_some() {
        ledger_record::forget_runs(call, name.bytes);
        key.delete();
        key.notify_key_change(&FORGOTTEN);
    }
    Ok(Outcome::OK)
}

/// Opens the key `name`, and updates both the key and the ledger to the later of their two runs.
#[inline]
fn open_job<'a>(call: &'a Call, name: Arg<'a>) -> Result<Key<'a>> {
    let mut key = call.open_for_write(name)?;
    if key
        .value::<Job>()?
        .is_some_and(|job| job.synced_generation == call.recovery.get_generation())
    {
        return Ok(key);
    }
    let key_progress = get_latest_run(&mut key)?.map(Run::get_progress);
    let ledger_run = ledger_record::load_record(call, call.db(), name.bytes).run;
    let mut changed_run = ledger_run.filter(|run| Some(run.get_progress()) > key_progress);
    if let (None, Some(Job { run: Some(run), .. })) = (&changed_run, key.value::<Job>()?) {
        let cadence = run.cadence;
        ledger_record::import_run(call, call.db(), name.bytes, run);
        ledger_record::restore_cadence(call, call.db(), name.bytes, run);
        // From version 2 on, the cadence is a part of the value, so the replicas need it too.
        changed_run = (run.cadence != cadence && run.get_version() > 1).then(|| run.clone());
    }
    if let Some(run) = changed_run {
        key.save::<Job>(&[run], Expiry::Keep)?;
        key.mark_modified();
    }
    if let Some(job) = key.value::<Job>()? {
        job.synced_generation = call.recovery.get_generation();
    }
    Ok(key)
}

pub fn extend_lease(call: &Call) -> Result<Outcome> {
    let [name, token, duration] = call.operands();
    let (token, duration) = (token.parse_identifier()?, duration.parse_positive_duration()?);
    let mut key = open_job(call, name)?;
    let Some(run) = find_run_by_token(&mut key, token)?
        .filter(|run| run.get_state(call.now()) == RunState::Running)
    else {
        return Ok(Outcome::NIL);
    };
    let extended = Run { lease_until: Some(call.now() + duration), ..run.clone() };
    barrier::admit_grant(call, DurabilityRequirement::DISK_AND_REPLICAS)?;
    store_run(call, key, extended, &EXTENDED)?;
    Ok(grant_run(Reply::OK))
}

pub fn complete_run(call: &Call) -> Result<Outcome> {
    finish_run(call, true, &DONE)
}

pub fn fail_run(call: &Call) -> Result<Outcome> {
    finish_run(call, false, &FAILED)
}

fn finish_run(call: &Call, succeeded: bool, notification: &Notification) -> Result<Outcome> {
    let [name, token] = call.operands();
    let token = token.parse_identifier()?;
    let mut key = open_job(call, name)?;
    match find_run_by_token(&mut key, token)? {
        Some(run @ Run { end: None, .. }) => {
            let ended = Run { end: Some(RunResult { at: call.now(), succeeded }), ..run.clone() };
            store_run(call, key, ended, notification)?;
            Ok(Outcome::OK)
        }
        Some(Run { end: Some(end), .. }) if end.succeeded == succeeded => Ok(Outcome::OK),
        _ => Ok(Outcome::NIL),
    }
}

pub fn get_job_info(call: &Call) -> Result<Outcome> {
    let [name] = call.operands();
    Ok(Outcome::Reply(read_run(call, name)?.map(|run| describe_run(&run, call.now())).into()))
}

/// Like `JOB.INFO`, but also for a job whose key is missing and that the ledger still has.
pub fn get_listed_job_info(call: &Call) -> Result<Outcome> {
    let [name] = call.operands();
    let run = read_run(call, name)?
        .or_else(|| ledger_record::load_record(call, call.db(), name.bytes).run);
    Ok(Outcome::Reply(run.map(|run| describe_run(&run, call.now())).into()))
}

fn read_run(call: &Call, name: Arg) -> Result<Option<Run>> {
    let mut run = get_latest_run(&mut call.open_for_read(name)?)?.cloned();
    run.iter_mut().for_each(|run| ledger_record::restore_cadence(call, call.db(), name.bytes, run));
    Ok(run)
}

fn describe_run(run: &Run, now: WallTime) -> Reply {
    let to_reply = |time: Option<WallTime>| time.map(|time| Reply::Integer(time.0)).into();
    Reply::Map(vec![
        ("tick", Reply::decimal(run.get_granted_time().0)),
        ("state", Reply::text(run.get_state(now).get_name())),
        ("attempt", Reply::count(if run.manual.is_some() { 1 } else { run.attempt })),
        ("token", Reply::text(&run.token)),
        ("claimed_at", Reply::Integer(run.claimed_at.0)),
        ("lease_until", to_reply(run.lease_until)),
        ("finished_at", to_reply(run.end.map(|end| end.at))),
        ("next_tick", to_reply(run.get_next_tick())),
        ("overdue", Reply::Integer(run.get_overdue_ms(now))),
    ])
}

fn get_latest_run<'a>(key: &'a mut Key) -> Result<Option<&'a Run>> {
    Ok(key.value::<Job>()?.and_then(|job| job.run.as_ref()))
}

fn find_run_by_token<'a>(key: &'a mut Key, token: &[u8]) -> Result<Option<&'a Run>> {
    Ok(get_latest_run(key)?.filter(|run| *run.token == *token))
}

fn store_run(call: &Call, mut key: Key, run: Run, notification: &Notification) -> Result<()> {
    data_epoch::get_write_epoch(call);
    ledger_record::save_run(call, key.name(), &run);
    key.save::<Job>(&[run], Expiry::Keep)?;
    key.notify_key_change(notification);
    Ok(())
}

fn grant_run(reply: Reply) -> Outcome {
    Outcome::Grant(Grant {
        reply,
        durability: DurabilityRequirement::DISK_AND_REPLICAS,
        hooks: Some(&RUN_HOOKS),
    })
}

/// Returns whether the grant in `reply` is still valid. Lease expiry invalidates it. Without a
/// lease, a later run does not, because the grant is still the only run of its own tick.
fn is_run_current(call: &Call, reply: &Reply) -> Result<bool> {
    let [name, token] = call.operands();
    let granted_tick = parse_digits(reply.as_text()).map(|tick| WallTime(tick as i64));
    Ok(get_latest_run(&mut call.open_for_read(name)?)?.is_some_and(|run| {
        if *run.token == *token.bytes
            && granted_tick.is_none_or(|tick| tick == run.get_granted_time())
        {
            return run.get_state(call.now()) != RunState::Lapsed;
        }
        granted_tick.is_some_and(|tick| match run.manual {
            Some(manual) => manual.scheduled_state == RunState::Claimed && tick <= run.tick,
            None => run.lease_until.is_none() && tick < run.tick,
        })
    }))
}
