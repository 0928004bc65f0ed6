//! Runs the module's hook in the event loop's `beforeSleep` phase, on request.

use std::ffi::c_void;
use std::io;
use std::sync::OnceLock;

use redis_module::raw::{self, RedisModuleCtx, RedisModuleEvent};

use super::server::{Global, Server};
use super::{events, panics, timer};

/// When the hook must run again.
pub struct WakeupRequest {
    pub immediately: bool,
    pub every_iteration: bool,
    pub within_ms: Option<i64>,
}

struct WakeupState {
    /// The subscription adds a small cost to every command, so it ends when the module is idle.
    is_subscribed: bool,
    is_requested: bool,
    has_run_since_cron: bool,
    /// The hook will run before the server next sleeps.
    is_before_sleep_pending: bool,
    is_wakeup_posted: bool,
    /// When the timer expires, in milliseconds of the monotonic clock.
    timer_deadline: Option<u64>,
}

static BEFORE_SLEEP_HOOK: OnceLock<fn(&Server) -> WakeupRequest> = OnceLock::new();
static WAKEUP_STATE: Global<WakeupState> = Global::new(WakeupState {
    is_subscribed: false,
    is_requested: false,
    has_run_since_cron: false,
    is_before_sleep_pending: false,
    is_wakeup_posted: false,
    timer_deadline: None,
});

pub fn start(server: &Server, hook: fn(&Server) -> WakeupRequest) -> io::Result<()> {
    BEFORE_SLEEP_HOOK.get_or_init(|| hook);
    timer::create(server, |server| {
        WAKEUP_STATE.borrow(server).timer_deadline = None;
        request_iteration(server);
    })
}

/// Makes the hook run before the server next waits for input.
pub fn request_iteration(server: &Server) {
    let mut state = WAKEUP_STATE.borrow(server);
    state.is_requested = true;
    if !std::mem::replace(&mut state.is_subscribed, true) {
        events::subscribe(server, raw::REDISMODULE_EVENT_EVENTLOOP, Some(on_event_loop));
    }
    if !state.is_before_sleep_pending {
        state.wake_event_loop();
    }
}

/// Runs `task` on the main thread. `task` must not open keys. Any thread may call this function.
pub fn run_on_main_thread(task: fn(&Server)) {
    unsafe extern "C" fn run_task(task: *mut c_void) {
        // SAFETY: one-shots run with the server's lock held, and the data is the function given below.
        let (server, task) =
            unsafe { (Server::detached(), std::mem::transmute::<*mut c_void, fn(&Server)>(task)) };
        panics::catch_panic(|| task(&server));
    }
    // SAFETY: this is the one call of the API meant for threads that lack the server's lock.
    unsafe { api_checked!(RedisModule_EventLoopAddOneShot(Some(run_task), task as *mut c_void)) };
}

impl WakeupState {
    /// Makes the next poll for input return immediately.
    fn wake_event_loop(&mut self) {
        if !std::mem::replace(&mut self.is_wakeup_posted, true) {
            run_on_main_thread(|server| WAKEUP_STATE.borrow(server).is_wakeup_posted = false);
        }
    }
}

unsafe extern "C" fn on_event_loop(
    ctx: *mut RedisModuleCtx,
    _event: RedisModuleEvent,
    subevent: u64,
    _data: *mut c_void,
) {
    // SAFETY: the context is this callback's.
    let server = &unsafe { Server::new(ctx) };
    panics::catch_panic(|| match subevent {
        raw::REDISMODULE_SUBEVENT_EVENTLOOP_BEFORE_SLEEP => run_before_sleep(server),
        _ => WAKEUP_STATE.borrow(server).is_before_sleep_pending = true,
    });
}

fn run_before_sleep(server: &Server) {
    let mut state = WAKEUP_STATE.borrow(server);
    // While the hook runs, a request needs no wakeup: the hook's result reports the remaining work.
    state.is_before_sleep_pending = state.is_requested;
    if !state.is_requested {
        return;
    }
    drop(state);
    let wakeup = BEFORE_SLEEP_HOOK.wait()(server);
    let mut state = WAKEUP_STATE.borrow(server);
    (state.is_before_sleep_pending, state.has_run_since_cron) = (false, true);
    state.is_requested = wakeup.immediately || wakeup.every_iteration;
    if wakeup.immediately {
        state.wake_event_loop();
    }
    if let Some(delay) = wakeup.within_ms.map(|delay| delay.max(0) as u64) {
        let deadline = server.monotonic_micros() / 1000 + delay;
        if state.timer_deadline.is_none_or(|timer_deadline| deadline < timer_deadline) {
            state.timer_deadline = Some(deadline);
            timer::schedule(delay);
        }
    }
}

/// Called on each cron event.
pub fn unsubscribe_if_idle(server: &Server) {
    let mut state = WAKEUP_STATE.borrow(server);
    if !std::mem::take(&mut state.has_run_since_cron) && state.is_subscribed && !state.is_requested
    {
        // Unsubscribing inside an event, such as cron, is unsafe.
        run_on_main_thread(|server| {
            let mut state = WAKEUP_STATE.borrow(server);
            if state.is_subscribed && !state.is_requested {
                (state.is_subscribed, state.is_before_sleep_pending) = (false, false);
                events::subscribe(server, raw::REDISMODULE_EVENT_EVENTLOOP, None);
            }
        });
    }
}
