//! Flash-sale stock: no overselling, a limit for each buyer, and holds that expire.

mod arguments;
mod cart;
mod departures;
mod doubt;
mod events;
mod ledger_record;
mod order;
mod order_handlers;
mod orders;
mod read_handlers;
mod redo;
mod redo_record;
mod refunds;
mod relocation;
mod replay;
mod replay_keys;
mod rules;
pub mod sale;
mod setup_handlers;
mod state;
mod swaps;
mod table;
mod transaction;
mod versions;
mod watermarks;

pub use state::Sales;

pub use redo::decode_entry;
pub use relocation::find_relocated_sales;

pub use ledger_record::restore_removed_records;

use crate::commands::CommandGroup;
use crate::ledger::Namespace;
use crate::request::{Access, Command, Param, ParamKind, dispatch};

const ORDER: Param = Param::new("order", ParamKind::Text);
const STREAM: Param = Param::new("STREAM", ParamKind::Key);
const QTY: Param = Param::new("QTY", ParamKind::Integer);
const BUYER: Param = Param::new("buyer", ParamKind::Text);
const TOTAL: Param = Param::new("total", ParamKind::Integer);
const LIMIT: Param = Param::new("LIMIT", ParamKind::Integer);
const HOLD: Param = Param::new("HOLD", ParamKind::Duration);
const FROM: Param = Param::new("FROM", ParamKind::Instant);
const UNTIL: Param = Param::new("UNTIL", ParamKind::Instant);
const WHY: Param = Param::new("WHY", ParamKind::Flag);

pub static COMMAND_GROUP: CommandGroup = CommandGroup {
    commands: &[
        Command {
            name: "stock.set",
            summary: "Creates a sale, or changes its total and terms.",
            complexity: "O(1)",
            since: "0.1.0",
            is_fast: true,
            access: Access::WriteDenyOom,
            uses_ledger_records: true,
            operands: &[Param::KEY, TOTAL],
            options: &[LIMIT, HOLD, FROM, UNTIL, Param::ASYNC],
            run: setup_handlers::set_sale,
        },
        Command {
            name: "stock.seed",
            summary: "States that the application's database has an order, as sold or as unpaid.",
            complexity: "O(1)",
            since: "0.3.0",
            is_fast: true,
            access: Access::WriteDenyOom,
            uses_ledger_records: true,
            operands: &[Param::KEY, BUYER, ORDER],
            options: &[QTY, Param::new("HELD", ParamKind::Flag)],
            run: setup_handlers::seed_order,
        },
        Command {
            name: "stock.resume",
            summary: "Ends one sale's doubt, and sets its total in the same step.",
            complexity: "O(1)",
            since: "0.3.0",
            is_fast: true,
            access: Access::WriteDenyOom,
            uses_ledger_records: true,
            operands: &[Param::KEY, Param::new("doubt", ParamKind::Integer), TOTAL],
            options: &[
                Param::new("MARGIN", ParamKind::Integer),
                LIMIT,
                HOLD,
                FROM,
                UNTIL,
                Param::ASYNC,
            ],
            run: setup_handlers::resume_sale,
        },
        Command {
            name: "stock.reserve",
            summary: "Holds or sells units for an order, if stock and the buyer's limit allow.",
            complexity: "O(1) for each sale",
            since: "0.1.0",
            is_fast: true,
            access: Access::WriteDenyOom,
            uses_ledger_records: true,
            operands: &[Param::KEY, BUYER, ORDER],
            options: &[QTY, STREAM, WHY, Param::ASYNC, Param::ALSO_WITH_QTY],
            run: order_handlers::reserve_order,
        },
        Command {
            name: "stock.confirm",
            summary: "Turns an order's hold into a sale.",
            complexity: "O(1) for each sale",
            since: "0.1.0",
            is_fast: true,
            access: Access::Write,
            uses_ledger_records: true,
            operands: &[Param::KEY, ORDER],
            options: &[STREAM, WHY, Param::ASYNC, Param::ALSO],
            run: order_handlers::confirm_order,
        },
        Command {
            name: "stock.extend",
            summary: "Moves the deadline of an unpaid order to a later time.",
            complexity: "O(1) for each sale",
            since: "0.3.0",
            is_fast: true,
            access: Access::Write,
            uses_ledger_records: true,
            operands: &[Param::KEY, ORDER, Param::new("duration", ParamKind::Duration)],
            options: &[STREAM, WHY, Param::ASYNC, Param::ALSO],
            run: order_handlers::extend_hold,
        },
        Command {
            name: "stock.cancel",
            summary: "Cancels an order, or with REFUND a sold one, and returns its units to stock.",
            complexity: "O(1) for each sale",
            since: "0.1.0",
            is_fast: true,
            access: Access::Write,
            uses_ledger_records: true,
            operands: &[Param::KEY, ORDER],
            options: &[
                Param::new("REFUND", ParamKind::Flag),
                QTY,
                Param::new("REF", ParamKind::Text),
                STREAM,
                WHY,
                Param::ASYNC,
                Param::ALSO,
            ],
            run: order_handlers::cancel_order,
        },
        Command {
            name: "stock.reap",
            summary: "Permanently closes orders whose holds have lapsed, and returns them.",
            complexity: "O(N) in the number of orders closed",
            since: "0.2.0",
            is_fast: false,
            access: Access::Write,
            uses_ledger_records: true,
            operands: &[Param::KEY],
            options: &[Param::COUNT, STREAM],
            run: order_handlers::reap_orders,
        },
        Command {
            name: "stock.get",
            summary: "Returns an order's buyer, quantity, state, deadline and refunded units.",
            complexity: "O(1)",
            since: "0.1.0",
            is_fast: true,
            access: Access::Read,
            uses_ledger_records: false,
            operands: &[Param::KEY, ORDER],
            options: &[],
            run: read_handlers::get_order,
        },
        Command {
            name: "stock.scan",
            summary: "Returns a sale's orders, or one buyer's, in pages, oldest first.",
            complexity: "O(N) in the size of the page",
            since: "0.1.0",
            is_fast: false,
            access: Access::Read,
            uses_ledger_records: false,
            operands: &[Param::KEY, Param::new("cursor", ParamKind::Integer)],
            options: &[Param::COUNT, Param::new("BUYER", ParamKind::Text)],
            run: read_handlers::scan_orders,
        },
        Command {
            name: "stock.info",
            summary: "Returns a sale's counts, terms and doubt.",
            complexity: "O(1)",
            since: "0.1.0",
            is_fast: true,
            access: Access::Read,
            uses_ledger_records: false,
            operands: &[Param::KEY],
            options: &[],
            run: read_handlers::get_sale_info,
        },
    ],
    notifications: &[
        &events::SET,
        &events::SEEDED,
        &events::RESUMED,
        &events::RESERVED,
        &events::CONFIRMED,
        &events::EXTENDED,
        &events::CANCELLED,
        &events::REFUNDED,
        &events::EXPIRED,
        &events::LAPSED,
    ],
    data_type: Some(dispatch::register_data_type::<sale::Sale>),
    namespaces: &[
        Namespace::of::<ledger_record::SaleRecord>(),
        Namespace::of::<watermarks::SaleWatermarks>(),
    ],
    on_event: ledger_record::on_event,
    on_loss: replay::on_loss,
};
