//! An incremental scan of every database for the values of one data type.

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;

use redis_module::raw::{RedisModuleCtx, RedisModuleKey, RedisModuleScanCursor};

use super::panics::catch_panic;
use super::server::Server;
use super::string::{RawString, SharedString};
use super::value::Value;

pub struct KeyScan {
    db: i32,
    cursor: *mut RedisModuleScanCursor,
}

struct Page<T> {
    filter: fn(&T) -> bool,
    db: i32,
    keys: Vec<(i32, Vec<u8>)>,
    /// Counts the visited keys and hash table buckets.
    step_count: usize,
}

impl KeyScan {
    pub fn new(_: &Server) -> Self {
        // SAFETY: takes no arguments. `drop` frees the cursor.
        Self { db: 0, cursor: unsafe { api!(RedisModule_ScanCursorCreate()) } }
    }

    /// Visits about `max_steps` keys. Returns the database and key of each value that may match
    /// `filter`, and whether the scan is complete. `server` must be the context of an event.
    pub fn read_page<T: Value>(
        &mut self,
        server: &Server,
        max_steps: usize,
        filter: fn(&T) -> bool,
    ) -> (Vec<(i32, Vec<u8>)>, bool) {
        let mut page = Page { filter, db: self.db, keys: Vec::new(), step_count: 0 };
        while page.step_count < max_steps {
            if !server.select_db(self.db) {
                return (page.keys, true);
            }
            (page.db, page.step_count) = (self.db, page.step_count + 1);
            let page_pointer = (&raw mut page).cast();
            // SAFETY: the context and the cursor are live, and `page` outlives the call.
            unsafe {
                if api!(RedisModule_Scan(server.ctx, self.cursor, Some(on_key::<T>), page_pointer))
                    == 0
                {
                    api!(RedisModule_ScanCursorRestart(self.cursor));
                    self.db += 1;
                }
            }
        }
        (page.keys, false)
    }
}

impl Drop for KeyScan {
    fn drop(&mut self) {
        // SAFETY: the cursor is freed once.
        unsafe { api!(RedisModule_ScanCursorDestroy(self.cursor)) }
    }
}

unsafe extern "C" fn on_key<T: Value>(
    _: *mut RedisModuleCtx,
    name: RawString,
    key: *mut RedisModuleKey,
    page: *mut c_void,
) {
    // SAFETY: `page` is the one in `read_page`. `name` lives through the callback, and so does `key`,
    // which the server may omit. A value of `T`'s type is a `Box<T>`, and no handler is running.
    catch_panic(|| unsafe {
        let page = &mut *page.cast::<Page<T>>();
        page.step_count += 1;
        if key.is_null()
            || (api!(RedisModule_ModuleTypeGetType(key)) == T::data_type().raw.load(Relaxed)
                && (page.filter)(&*api!(RedisModule_ModuleTypeGetValue(key)).cast()))
        {
            page.keys.push((page.db, SharedString::new(name).bytes().to_vec()));
        }
    });
}
