//! The module's timer, on the monotonic clock, which the server's event loop waits for like a socket.
//!
//! The module API's timers follow the wall clock. They also shorten every wait for input, which
//! makes the kernel reset its clock chip: one of 4 ms adds 15% to each unpipelined command.

use std::ffi::{c_int, c_void};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::OnceLock;
use std::time::Duration;

use redis_module::raw;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use super::panics;
use super::server::{OK, Server};

static TIMER_FD: OnceLock<OwnedFd> = OnceLock::new();

/// Call it while the module loads, because clients may later use every file descriptor. `on_expiry`
/// may run during a slow script or a load.
pub fn create(_: &Server, on_expiry: fn(&Server)) -> io::Result<()> {
    let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
    let timer_fd = timerfd_create(TimerfdClockId::Monotonic, flags)?;
    let timer_fd = TIMER_FD.get_or_init(|| timer_fd).as_raw_fd();
    let readable = raw::REDISMODULE_EVENTLOOP_READABLE as c_int;
    // SAFETY: the descriptor is never closed, and the server only hands the data back.
    let status = unsafe {
        api!(RedisModule_EventLoopAdd(
            timer_fd,
            readable,
            Some(on_readable),
            on_expiry as *mut c_void
        ))
    };
    (status == OK).then_some(()).ok_or_else(io::Error::last_os_error)
}

/// Makes the timer expire after `delay_ms`, and cancels any earlier schedule.
pub fn schedule(delay_ms: u64) {
    // A delay of zero would disarm the timer.
    let delay = Duration::from_millis(delay_ms).max(Duration::from_nanos(1));
    let timer_spec = Itimerspec {
        it_interval: Timespec::default(),
        it_value: delay.try_into().expect("delay_ms is at most ten years"),
    };
    timerfd_settime(get_timer_fd(), TimerfdTimerFlags::empty(), &timer_spec)
        .expect("the timer specification is valid");
}

fn get_timer_fd() -> &'static OwnedFd {
    TIMER_FD.get().expect("the timer is created while the module loads")
}

unsafe extern "C" fn on_readable(_timer_fd: c_int, on_expiry: *mut c_void, _mask: c_int) {
    panics::catch_panic(|| {
        // The read fails if the timer was rescheduled after it expired.
        if rustix::io::read(get_timer_fd(), &mut [0; 8]).is_ok() {
            // SAFETY: the event loop holds the server's lock, and the data is the function from `create`.
            unsafe {
                std::mem::transmute::<*mut c_void, fn(&Server)>(on_expiry)(&Server::detached())
            };
        }
    });
}
