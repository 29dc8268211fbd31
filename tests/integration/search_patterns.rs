//! Searches for patterns and items that are drawn from the data, against the twin. `PROPERTY_SEEDS` chooses how many.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, Int64Array, ListBuilder, MapBuilder, RecordBatch, StringArray, StringBuilder,
};
use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::support::{Fixture, parquet_bytes, seeds};

/// Each has characters that some way of ignoring case takes for one another, or that patterns must escape.
const ALIKE: &[&str] = &[
    "kK\u{212a}",
    "sSſ",
    "σςΣ",
    "ßẞ",
    "iIİı",
    "åÅ\u{212b}",
    "вВ\u{1c80}",
    "ǆǅǄ",
    "µμΜ",
    "Աա",
    "𐐀𐐨",
    "aA",
    "bB",
    "\u{307}",
    "日本",
    "😀",
    "%_\\",
    ".*(",
    "\n\r",
    "'\0 ",
    "01",
];
const ITEMS: [&str; 7] = ["a", "A", "b", "", "é", "it's", "a\0"];
const ROWS: usize = 300;

struct Draw {
    rng: StdRng,
    texts: Vec<Option<String>>,
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

impl Draw {
    fn new(seed: u64) -> Self {
        let mut draw = Self { rng: StdRng::seed_from_u64(seed), texts: Vec::new() };
        for _ in 0..ROWS {
            let text = (0..draw.rng.random_range(0..12)).map(|_| draw.character()).collect();
            draw.texts.push(draw.rng.random_bool(0.95).then_some(text));
        }
        draw
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.rng).unwrap()
    }

    fn character(&mut self) -> char {
        let alike = self.pick(ALIKE).chars().collect_vec();
        self.pick(&alike)
    }

    /// With `padding`, texts are so long that each row has its own postings, and no neighbour can hide a lost one.
    fn rows(&mut self, padding: usize) -> RecordBatch {
        let mut lists = ListBuilder::new(StringBuilder::new());
        let mut maps = MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
        for _ in 0..ROWS {
            let is_valid = self.rng.random_bool(0.9);
            for _ in 0..self.rng.random_range(0..4) * usize::from(is_valid) {
                lists.values().append_option(self.item());
                // A key may come twice.
                maps.keys().append_value(self.pick(&ITEMS));
                maps.values().append_option(self.item());
            }
            lists.append(is_valid);
            maps.append(is_valid).unwrap();
        }
        let texts = self.texts.iter().map(|text| Some(text.clone()? + &"-".repeat(padding)));
        let columns: [(_, ArrayRef); 4] = [
            ("id", Arc::new(Int64Array::from_iter_values(0..ROWS as i64))),
            ("s", Arc::new(texts.collect::<StringArray>())),
            ("l", Arc::new(lists.finish())),
            ("m", Arc::new(maps.finish())),
        ];
        RecordBatch::try_from_iter(columns).unwrap()
    }

    fn item(&mut self) -> Option<&'static str> {
        Some(self.pick(&ITEMS)).filter(|_| self.rng.random_bool(0.9))
    }

    fn item_sql(&mut self) -> String {
        self.item().map_or("CAST(NULL AS TEXT)".into(), quoted)
    }

    /// Some characters of a row, a few of which may be swapped for like ones.
    fn needle(&mut self, swaps: bool) -> Vec<char> {
        let text = self.texts.choose(&mut self.rng).unwrap().as_deref().unwrap_or("").chars().collect_vec();
        let (start, length) = (self.rng.random_range(0..=text.len() / 3), self.rng.random_range(1..9));
        let swap = |own: &char| {
            let alike = ALIKE.iter().find(|alike| alike.contains(*own)).unwrap().chars().collect_vec();
            if swaps && self.rng.random_bool(0.3) { self.pick(&alike) } else { *own }
        };
        text.iter().skip(start).take(length).map(swap).collect()
    }

    fn like(&mut self, needle: &[char]) -> String {
        let part = |own: &char| match self.rng.random_range(0..14) {
            0 => "_".into(),
            1 => "%".into(),
            lot if lot == 2 || "%_\\".contains(*own) => format!("\\{own}"),
            _ => own.to_string(),
        };
        let middle: String = needle.iter().map(part).collect();
        format!("{}{middle}%", self.pick(&["%", "%", ""]))
    }

    /// One that matches `needle`.
    fn regex(&mut self, needle: &[char], depth: usize) -> String {
        let escaped = |own: char| format!("\\x{{{:x}}}", u32::from(own));
        if depth == 0 || needle.is_empty() {
            return needle.iter().copied().map(escaped).collect();
        }
        let (left, right) = needle.split_at(self.rng.random_range(0..needle.len()));
        let (left, other) = (self.regex(left, depth - 1), self.needle(false));
        let (middle, other) = (self.regex(&right[..1], 0), self.regex(&other, depth - 1));
        let (rest, right) = (self.regex(&right[1..], depth - 1), self.regex(right, depth - 1));
        match self.rng.random_range(0..10) {
            0 => format!("({left}|{other}){right}"),
            1 => format!("{left}(?:{other}|{right})"),
            2 => format!("{left}({other}){}{right}", self.pick(&["?", "*", "{0,2}", "{0}", "??"])),
            3 => format!("{left}({middle}){}{rest}", self.pick(&["?", "*", "+", "{1,3}", "{1}"])),
            4 => format!("({left}){}{right}", self.pick(&["+", "?", "{1,2}"])),
            5 => format!("{left}[{middle}{}]{rest}", escaped(self.character())),
            6 => format!("{left}{}{rest}", self.pick(&["(?s:.)", r"[\s\S]+", "[^z]"])),
            7 => format!("{left}(?i:{right})"),
            8 => format!(r"{left}(\b|\B){right}"),
            _ => format!("{left}{right}"),
        }
    }

    fn text_test(&mut self) -> String {
        let swaps = self.rng.random_bool(0.5);
        let needle = self.needle(swaps);
        let text: String = needle.iter().collect();
        match (self.rng.random_range(0..5), swaps) {
            (0, false) => format!("{}(s, {})", self.pick(&["contains", "starts_with", "ends_with"]), quoted(&text)),
            (0, true) => format!("strpos(lower(s), {}) > 0", quoted(&text.to_lowercase())),
            (1 | 2, _) => format!("s {} {}", if swaps { "ILIKE" } else { "LIKE" }, quoted(&self.like(&needle))),
            _ => format!("s {} '{}'", if swaps { "~*" } else { "~" }, self.regex(&needle, 2)),
        }
    }

    fn item_test(&mut self) -> String {
        let (item, key) = (self.item_sql(), quoted(self.pick(&ITEMS)));
        let items = (0..self.rng.random_range(1..4)).map(|_| self.item_sql()).join(", ");
        match self.rng.random_range(0..8) {
            0 => format!("array_has(l, {item})"),
            1 => format!("array_has_any(l, [{items}])"),
            2 => format!("l @> [{items}]"),
            3 => format!("array_has_all(l, CAST([] AS TEXT[])) AND {item} = ANY(l)"),
            4 => format!("m[{key}] = {item}"),
            5 => format!("m[{key}] IN ({items})"),
            6 => format!("m[{key}] IS NOT NULL"),
            _ => format!("array_has_all(map_keys(m), [{items}])"),
        }
    }

    fn filter(&mut self, test: fn(&mut Self) -> String) -> String {
        match self.rng.random_range(0..10) {
            0 => format!("({}) OR ({})", test(self), test(self)),
            1 => format!("({}) AND NOT ({})", test(self), test(self)),
            2 => format!("({}) OR ({})", self.text_test(), self.item_test()),
            _ => test(self),
        }
    }
}

#[tokio::test]
async fn no_search_loses_a_row_or_gives_one_twice() {
    for seed in seeds("PROPERTY_SEEDS", 3) {
        println!("seed {seed}");
        let mut draw = Draw::new(seed);
        let mut t = Fixture::on_disk();
        t.put("0.parquet", parquet_bytes(&draw.rows([1_200, 1_200, 0][seed as usize % 3]), Default::default())).await;
        t.register("STORED AS PARQUET LOCATION '{}'").await;
        for definition in ["s ON t USING NGRAM (s)", "l ON t USING INVERTED (l)", "m ON t USING INVERTED (m)"] {
            t.run(&format!("CREATE INDEX {definition}")).await;
        }
        for (test, count) in [(Draw::text_test as fn(&mut Draw) -> String, 200), (Draw::item_test, 60)] {
            let mut found_by_an_index = 0;
            for _ in 0..count {
                let outcome = t.check(&format!("SELECT id FROM t WHERE {}", draw.filter(test))).await;
                found_by_an_index += usize::from(!outcome.indexes.is_empty() && !outcome.rows.is_empty());
            }
            assert!(found_by_an_index > count / 6, "{found_by_an_index} of {count}");
        }
    }
}
