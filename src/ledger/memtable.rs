//! One namespace's records in memory: a B-tree of pages, each with a few rows side by side. A B-tree
//! never blocks to rehash, and pages save an allocation and a cache miss for each row.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::ops::{Bound, Range};

use super::page::{CompressedKey, Page, PageRow};
use super::record_key::RecordKey;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Row<'a> {
    pub key: &'a [u8],
    /// The ledger's running hours when the record last changed.
    pub touched_hour: u32,
    pub payload: &'a [u8],
}

impl<'a> Row<'a> {
    fn compress(self, page_key: &RecordKey) -> PageRow<'a> {
        let Self { key, touched_hour, payload } = self;
        PageRow { key: CompressedKey::new(page_key, key), touched_hour, payload }
    }

    pub fn to_record_key(self) -> RecordKey {
        RecordKey::from_bytes(self.key).expect("keys are validated before they are stored")
    }
}

/// A row that owns its key, because a page stores only a part of it.
pub struct ScannedRow<'a> {
    pub key: RecordKey,
    pub touched_hour: u32,
    pub payload: &'a [u8],
}

impl<'a> ScannedRow<'a> {
    fn new(page_key: &RecordKey, PageRow { key, touched_hour, payload }: PageRow<'a>) -> Self {
        Self { key: key.decompress(page_key), touched_hour, payload }
    }

    pub fn as_row(&self) -> Row<'_> {
        Row { key: self.key.as_bytes(), touched_hour: self.touched_hour, payload: self.payload }
    }
}

/// A row outside a memtable.
#[derive(Clone)]
pub struct EncodedRow {
    key_and_payload: Box<[u8]>,
    key_length: usize,
    touched_hour: u32,
}

impl EncodedRow {
    pub fn new(Row { key, touched_hour, payload }: Row) -> Self {
        Self {
            key_and_payload: [key, payload].concat().into(),
            key_length: key.len(),
            touched_hour,
        }
    }

    pub fn row(&self) -> Row<'_> {
        let (key, payload) = self.key_and_payload.split_at(self.key_length);
        Row { key, touched_hour: self.touched_hour, payload }
    }
}

#[derive(Default)]
pub struct MemTable {
    /// A row is in the last page whose key is not above the row's. No page is empty.
    pages: BTreeMap<RecordKey, Page>,
    row_count: usize,
    /// The greatest key of any row.
    last_key: Option<RecordKey>,
}

impl MemTable {
    #[inline]
    pub fn len(&self) -> usize {
        self.row_count
    }

    fn find_page(&self, key: &[u8]) -> Option<(&RecordKey, &Page)> {
        self.pages.range::<[u8], _>((Unbounded, Included(key))).next_back()
    }

    #[inline]
    pub fn get<'a>(&'a self, key: &[u8]) -> Option<PageRow<'a>> {
        let (page_key, page) = (self.row_count > 0).then(|| self.find_page(key))??;
        page.find(CompressedKey::new(page_key, key)).1
    }

    /// Returns the payload of each key. A key needs no search if its row follows the previous key's.
    pub fn get_many<'a, 'k>(
        &'a self,
        keys: impl Iterator<Item = &'k [u8]>,
    ) -> impl Iterator<Item = Option<&'a [u8]>> {
        let mut rows = self.scan_compressed(Unbounded);
        keys.map(move |key| {
            let get_payload = |(page_key, row): (&RecordKey, PageRow<'a>)| {
                row.key.matches(page_key, key).then_some(row.payload)
            };
            rows.next().and_then(get_payload).or_else(|| {
                rows = self.scan_compressed(Included(key));
                rows.next().and_then(get_payload)
            })
        })
    }

    /// Returns a copy of the row of `key`.
    pub fn copy_row(&self, key: &[u8]) -> Option<EncodedRow> {
        let PageRow { touched_hour, payload, .. } = self.get(key)?;
        Some(EncodedRow::new(Row { key, touched_hour, payload }))
    }

    /// Returns whether the payload changed. An unchanged row keeps its `touched_hour`.
    pub fn put(&mut self, row: Row) -> bool {
        // A ledger file loads in key order, which needs no search.
        if self.last_key.as_ref().is_none_or(|last_key| last_key.as_bytes() < row.key) {
            self.append(row);
            return true;
        }
        let found = self.pages.range_mut::<[u8], _>((Unbounded, Included(row.key))).next_back();
        let (page_key, page) = match found {
            Some(entry) => entry,
            None => (&RecordKey::SERVER, self.pages.entry(RecordKey::SERVER).or_default()),
        };
        let row = row.compress(page_key);
        let (range, previous) = page.find(row.key);
        if previous.is_some_and(|previous| previous.payload == row.payload) {
            return false;
        }
        self.row_count += usize::from(range.is_empty());
        page.replace(range, Some(row));
        if page.is_oversized() {
            let upper_part = page.split_off(page_key, page.get_middle_offset());
            self.pages.extend(upper_part);
        }
        true
    }

    /// Adds a row whose key is above all others. Appended rows leave full pages behind them.
    fn append(&mut self, row: Row) {
        self.last_key = Some(row.to_record_key());
        self.row_count += 1;
        let (page_key, page) = match self.pages.iter_mut().next_back() {
            Some(entry) => entry,
            None => (&RecordKey::SERVER, self.pages.entry(RecordKey::SERVER).or_default()),
        };
        let offset = page.push(row.compress(page_key));
        if page.is_oversized() {
            let upper_part = page.split_off(page_key, offset);
            self.pages.extend(upper_part);
        }
    }

    fn update_last_key(&mut self) {
        self.last_key = self.pages.last_key_value().and_then(|(page_key, page)| {
            page.iter(..).last().map(|row| row.key.decompress(page_key))
        });
    }

    /// Returns whether there was a row.
    pub fn remove(&mut self, key: &[u8]) -> bool {
        let found = self.pages.range_mut::<[u8], _>((Unbounded, Included(key))).next_back();
        let Some((page_key, page)) = found else { return false };
        let (range, Some(_)) = page.find(CompressedKey::new(page_key, key)) else { return false };
        page.replace(range, None);
        self.row_count -= 1;
        if page.row_count() == 0 {
            let page_key = page_key.clone();
            self.pages.remove(&page_key);
        }
        if self.last_key.as_ref().is_some_and(|last_key| last_key.as_bytes() == key) {
            self.update_last_key();
        }
        true
    }

    /// Removes and returns the rows in `range`. The time grows with the number of pages, not of rows.
    pub fn remove_range(&mut self, range: &Range<RecordKey>) -> Self {
        for key in [&range.start, &range.end].map(RecordKey::as_bytes) {
            self.start_page_at(key);
        }
        let mut pages = self.pages.split_off(&range.start);
        self.pages.append(&mut pages.split_off(&range.end));
        let row_count = pages.values().map(Page::row_count).sum();
        self.row_count -= row_count;
        let mut removed = Self { pages, row_count, last_key: None };
        removed.update_last_key();
        self.update_last_key();
        removed
    }

    /// Makes sure that no page with a key below `key` has a row from `key` on.
    fn start_page_at(&mut self, key: &[u8]) {
        let found = self.pages.range_mut::<[u8], _>((Unbounded, Excluded(key))).next_back();
        let Some((page_key, page)) = found else { return };
        let offset = page.find(CompressedKey::new(page_key, key)).0.start;
        let upper_part = page.split_off(page_key, offset);
        if offset == 0 {
            let page_key = page_key.clone();
            self.pages.remove(&page_key);
        }
        self.pages.extend(upper_part);
    }

    /// Iterates in key order from `start`.
    pub fn scan<'a>(
        &'a self,
        start: Bound<&[u8]>,
    ) -> impl Iterator<Item = ScannedRow<'a>> + use<'a> {
        self.scan_compressed(start).map(|(page_key, row)| ScannedRow::new(page_key, row))
    }

    /// Like [`Self::scan`], with each row as its page stores it, and the page key.
    fn scan_compressed<'a>(
        &'a self,
        start: Bound<&[u8]>,
    ) -> impl Iterator<Item = (&'a RecordKey, PageRow<'a>)> + use<'a> {
        let (mut first_page_key, mut offset) = (Unbounded, 0);
        if let Included(key) | Excluded(key) = start
            && let Some((page_key, page)) = self.find_page(key)
        {
            let range = page.find(CompressedKey::new(page_key, key)).0;
            first_page_key = Included(page_key.as_bytes());
            offset = if matches!(start, Included(_)) { range.start } else { range.end };
        }
        self.pages.range::<[u8], _>((first_page_key, Unbounded)).flat_map(
            move |(page_key, page)| {
                // Only the first page has rows to skip.
                page.iter(std::mem::take(&mut offset)..).map(move |row| (page_key, row))
            },
        )
    }

    /// Iterates in key order, from the start or after `key`.
    pub fn scan_after<'a>(
        &'a self,
        key: Option<&RecordKey>,
    ) -> impl Iterator<Item = ScannedRow<'a>> + use<'a> {
        self.scan(key.map_or(Unbounded, |key| Excluded(key.as_bytes())))
    }

    /// Iterates in descending key order, from `last_key` down.
    pub fn scan_backwards<'a>(
        &'a self,
        last_key: &'a [u8],
    ) -> impl Iterator<Item = ScannedRow<'a>> {
        let pages = self.pages.range::<[u8], _>((Unbounded, Included(last_key))).rev();
        pages.flat_map(|(page_key, page)| {
            let end = page.find(CompressedKey::new(page_key, last_key)).0.end;
            let rows = Vec::from_iter(page.iter(..end));
            rows.into_iter().rev().map(|row| ScannedRow::new(page_key, row))
        })
    }
}

/// One for each namespace ID.
pub struct MemTables([MemTable; 256]);

impl Default for MemTables {
    fn default() -> Self {
        Self(std::array::from_fn(|_| MemTable::default()))
    }
}

impl MemTables {
    #[inline]
    pub fn get(&self, namespace: u8) -> &MemTable {
        &self.0[usize::from(namespace)]
    }

    pub fn get_mut(&mut self, namespace: u8) -> &mut MemTable {
        &mut self.0[usize::from(namespace)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::page::MAX_PAGE_BYTES;

    /// Even seeds give keys of one length. Odd seeds give keys that are prefixes of each other, with
    /// common prefixes of up to 200 bytes.
    fn generate_key(rng: &mut fastrand::Rng, seed: u64) -> RecordKey {
        if seed.is_multiple_of(2) {
            return RecordKey::new(rng.i32(0..3), &rng.u16(..300).to_be_bytes());
        }
        let mut key = vec![1; [0, 30, 200][rng.usize(..3)]];
        key.extend((0..rng.usize(..5)).map(|_| [0, 1, 255][rng.usize(..3)]));
        if rng.u8(..100) == 0 { RecordKey::SERVER } else { RecordKey::new(rng.i32(0..3), &key) }
    }

    #[test]
    fn behaves_like_a_sorted_map() {
        for seed in 0..30 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut table, mut model) = (MemTable::default(), BTreeMap::new());
            for step in 0..3000 {
                let [key, other_key] = [(); 2].map(|()| generate_key(&mut rng, seed));
                // Varints of one to four bytes.
                let touched_hour = step * step;
                let length = if rng.u8(..50) == 0 { rng.usize(..2000) } else { rng.usize(..40) };
                let payload = vec![rng.u8(..2); length];
                let row = Row { key: key.as_bytes(), touched_hour, payload: &payload };
                match rng.u16(..300) {
                    0 => {
                        let range = key.clone().min(other_key.clone())..key.max(other_key);
                        let expected = model.extract_if(range.clone(), |_, _| true).count();
                        assert_eq!(table.remove_range(&range).len(), expected);
                    }
                    1..100 => assert_eq!(table.remove(row.key), model.remove(&key).is_some()),
                    _ => {
                        let is_changed = model.get(&key).is_none_or(|(_, old)| *old != payload);
                        assert_eq!(table.put(row), is_changed);
                        if is_changed {
                            model.insert(key, (touched_hour, payload));
                        }
                    }
                }
                assert_eq!(table.len(), model.len(), "seed {seed}, step {step}");
                assert_eq!(table.last_key.as_ref(), model.keys().next_back());
                if step % 100 == 0 {
                    assert_same_rows(&table, &model, &generate_key(&mut rng, seed));
                }
            }
        }
    }

    fn assert_same_rows(
        table: &MemTable,
        model: &BTreeMap<RecordKey, (u32, Vec<u8>)>,
        pivot: &RecordKey,
    ) {
        let rows = Vec::from_iter(model.iter().map(|(key, (touched_hour, payload))| Row {
            key: key.as_bytes(),
            touched_hour: *touched_hour,
            payload,
        }));
        let (lower, upper) = rows.split_at(rows.partition_point(|row| row.key <= pivot.as_bytes()));
        assert_scan(table.scan_after(None), rows.iter());
        assert_scan(table.scan_after(Some(pivot)), upper.iter());
        assert_scan(table.scan_backwards(pivot.as_bytes()), lower.iter().rev());
        let from_pivot = rows.iter().filter(|row| row.key >= pivot.as_bytes());
        assert_scan(table.scan(Included(pivot.as_bytes())), from_pivot);
        rows.iter().for_each(|row| assert_eq!(table.copy_row(row.key).unwrap().row(), *row));
        assert_eq!(table.get(pivot.as_bytes()).is_some(), model.contains_key(pivot));
        let keys = model.keys().chain([pivot, pivot]).chain(model.keys().rev().step_by(7));
        let payloads = keys.clone().map(|key| model.get(key).map(|(_, payload)| &payload[..]));
        assert!(table.get_many(keys.map(RecordKey::as_bytes)).eq(payloads));
    }

    fn assert_scan<'a>(
        scan: impl Iterator<Item = ScannedRow<'a>>,
        expected: impl Iterator<Item = &'a Row<'a>>,
    ) {
        let scanned_rows = Vec::from_iter(scan);
        let actual = Vec::from_iter(scanned_rows.iter().map(ScannedRow::as_row));
        assert_eq!(actual, Vec::from_iter(expected.copied()));
    }

    #[test]
    fn rows_that_are_put_in_key_order_fill_their_pages() {
        let (mut table, mut model) = (MemTable::default(), BTreeMap::new());
        for number in 0..2000 {
            let key = RecordKey::new(0, format!("shop:orders:{number:06}").as_bytes());
            assert!(table.put(Row {
                key: key.as_bytes(),
                touched_hour: number,
                payload: &[7; 16]
            }));
            model.insert(key, (number, vec![7; 16]));
        }
        assert_same_rows(&table, &model, &RecordKey::new(0, b"shop:orders:001"));
        // A row has at most 25 bytes without the common prefix of its key.
        assert!(table.pages.len() <= 2 + 2000 / (MAX_PAGE_BYTES / 25));
    }
}
