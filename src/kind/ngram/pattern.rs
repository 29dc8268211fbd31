//! The grams that any match of a pattern must have.
//!
//! A pattern is read from left to right, keeping the *tails*: each way in which a match so far can end, up to two
//! characters long. So `ab(c|de)f` requires `abc` and `bcf`, or else `abd`, `bde` and `def`.

use itertools::Itertools;
use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind, Repetition};

use super::{Gram, fold};
use crate::kind::TokenQuery;

/// The most alternative grams at one position, as in `a[0-9]b`.
const MAX_ALTERNATIVES: usize = 16;
/// The most grams in the query of one branch, and of all branches together.
const GRAMS_PER_BRANCH: usize = 256;
const MAX_GRAMS: usize = 8_192;
/// Bounds the work, which grows exponentially with nested repetitions.
const MAX_STEPS: usize = 100_000;

/// Which characters of the text a character of the pattern stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Case {
    Exact,
    /// Under Unicode's simple folding, as in `ILIKE`.
    Ignored,
    /// The pattern is matched against `lower(text)`.
    Lowered,
}

struct PatternReader {
    case: Case,
    tails: Vec<Gram>,
    /// What the current branch requires so far.
    required: Vec<TokenQuery>,
    /// How many more grams the current branch may require.
    grams_left: usize,
    steps_left: usize,
}

pub(super) fn literal_query(text: &str, case: Case) -> TokenQuery {
    PatternReader::run(case, |reader| reader.literal(text))
}

/// The query for a `LIKE` pattern. A backslash escapes any character, and is literal at the end.
pub(super) fn like_query(pattern: &str, case: Case) -> TokenQuery {
    PatternReader::run(case, |reader| {
        let mut rest = pattern.chars();
        while let Some(next) = rest.next().filter(|_| reader.grams_left > 0 && reader.step()) {
            match next {
                '%' | '_' => reader.gap(),
                '\\' => reader.one_of(&[rest.next().unwrap_or('\\')]),
                plain => reader.one_of(&[plain]),
            }
        }
    })
}

/// The query for a regex, whose own flags can make it ignore case. `None` if the regex is invalid.
pub(super) fn regex_query(regex: &str, case: Case) -> Option<TokenQuery> {
    let tree = regex_syntax::parse(regex).ok()?;
    Some(PatternReader::run(case, |reader| reader.regex(&tree)))
}

impl PatternReader {
    fn run(case: Case, read: impl FnOnce(&mut Self)) -> TokenQuery {
        let tails = vec![Gram::EMPTY];
        let mut reader =
            Self { case, tails, required: Vec::new(), grams_left: GRAMS_PER_BRANCH, steps_left: MAX_STEPS };
        read(&mut reader);
        TokenQuery::all(reader.required)
    }

    fn step(&mut self) -> bool {
        self.steps_left = self.steps_left.saturating_sub(1);
        self.steps_left > 0
    }

    /// Records that any text may come next.
    fn gap(&mut self) {
        self.tails = vec![Gram::EMPTY];
    }

    fn literal(&mut self, text: &str) {
        for next in text.chars() {
            if self.grams_left == 0 || !self.step() {
                return self.gap();
            }
            self.one_of(&[next]);
        }
    }

    fn one_of(&mut self, characters: &[char]) {
        // `lower('İ')` ends in this dot, which the text does not have.
        if self.case == Case::Lowered && characters.contains(&'\u{307}') {
            return self.gap();
        }
        let forms = characters.iter().flat_map(|letter| case_forms(*letter, self.case));
        let forms = forms.map(fold).sorted().dedup().collect_vec();
        let grams = self.tails.iter().flat_map(|tail| forms.iter().map(|form| tail.then(*form))).collect_vec();
        if grams.len() <= MAX_ALTERNATIVES.min(self.grams_left) && grams.iter().all(|gram| gram.is_whole()) {
            self.grams_left -= grams.len();
            self.required.push(TokenQuery::any(grams.iter().map(|gram| TokenQuery::Token(gram.token()))));
        }
        self.set_tails(grams);
    }

    /// Sets the tails, shortening them if there would be too many.
    fn set_tails(&mut self, ends: Vec<Gram>) {
        let cut_to = |length| ends.iter().map(|end| end.last(length)).sorted().dedup().collect_vec();
        let few = [2, 1].into_iter().map(cut_to).find(|tails| (1..=MAX_ALTERNATIVES).contains(&tails.len()));
        self.tails = few.unwrap_or(vec![Gram::EMPTY]);
    }

    fn regex(&mut self, tree: &Hir) {
        if !self.step() {
            return self.gap();
        }
        match tree.kind() {
            HirKind::Empty | HirKind::Look(_) => {}
            HirKind::Literal(literal) => match str::from_utf8(&literal.0) {
                Ok(text) => self.literal(text),
                Err(_) => self.gap(),
            },
            HirKind::Class(class) => match class_members(class) {
                Some(members) => self.one_of(&members),
                None => self.gap(),
            },
            HirKind::Capture(group) => self.regex(&group.sub),
            HirKind::Concat(parts) => parts.iter().for_each(|part| self.regex(part)),
            HirKind::Alternation(branches) => self.alternation(branches),
            HirKind::Repetition(repetition) => self.repetition(repetition),
        }
    }

    fn alternation(&mut self, branches: &[Hir]) {
        let (start, before, grams_left) = (self.tails.clone(), std::mem::take(&mut self.required), self.grams_left);
        let share = grams_left.min(grams_left * (MAX_GRAMS / GRAMS_PER_BRANCH) / branches.len());
        let (mut ends, mut required, mut most_used) = (Vec::new(), Vec::new(), 0);
        for branch in branches {
            (self.tails, self.grams_left) = (start.clone(), share);
            self.regex(branch);
            most_used = most_used.max(share - self.grams_left);
            ends.append(&mut self.tails);
            required.push(TokenQuery::all(std::mem::take(&mut self.required)));
        }
        (self.required, self.grams_left) = (before, grams_left - most_used);
        self.required.push(TokenQuery::any(required));
        self.set_tails(ends);
    }

    /// Reads a repetition. Three copies of its part have all the grams that more would have.
    fn repetition(&mut self, &Repetition { min, max, ref sub, .. }: &Repetition) {
        let copies = min.min(3);
        let start = self.tails.clone();
        (0..copies).for_each(|_| self.regex(sub));
        if max == Some(copies) {
            return;
        }
        // What follows comes after the last copies, which a match need not have unless they are counted above.
        let (required_count, grams_left) = (self.required.len(), self.grams_left);
        if max != Some(1) {
            self.gap();
        }
        (0..copies.clamp(1, 2)).for_each(|_| self.regex(sub));
        self.required.truncate(required_count);
        self.grams_left = grams_left;
        if min == 0 {
            self.set_tails([&self.tails[..], &start].concat());
        }
    }
}

fn case_forms(character: char, case: Case) -> Vec<char> {
    if case == Case::Exact {
        return vec![character];
    }
    let mut class = ClassUnicode::new([ClassUnicodeRange::new(character, character)]);
    class.case_fold_simple();
    let mut forms = class.iter().flat_map(|range| range.start()..=range.end()).collect_vec();
    // `lower` goes by the standard library's tables, which may be the newer.
    forms.extend(character.to_uppercase().exactly_one().ok().filter(|_| case == Case::Lowered));
    forms
}

/// The characters of a class, or `None` if there are too many.
fn class_members(class: &Class) -> Option<Vec<char>> {
    let class = match class {
        Class::Unicode(class) => class,
        Class::Bytes(class) => &class.to_unicode_class()?,
    };
    let members = class.iter().flat_map(|range| range.start()..=range.end());
    let members = members.take(2 * MAX_ALTERNATIVES + 1).collect_vec();
    (members.len() <= 2 * MAX_ALTERNATIVES).then_some(members)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(token_query: &TokenQuery) -> String {
        match token_query {
            TokenQuery::Token(token) => String::from_utf8_lossy(token).into(),
            TokenQuery::All(parts) => parts.iter().map(written).join(" "),
            TokenQuery::Any(parts) => format!("({})", parts.iter().map(written).join("|")),
        }
    }

    #[test]
    fn a_regex_requires_what_every_match_has_and_no_more() {
        for (regex, grams) in [
            ("^Ab(c)d$", "abc bcd"),
            ("ab(c|de)f", "(abc|abd bde) (bcf|def)"),
            ("a(bc|bcd)", "(abc|abc bcd)"),
            ("abc|x", ""),
            ("abc?de", "(abd|bcd) (bde|cde)"),
            ("(abc)?d", ""),
            ("(abc)*def", "def"),
            ("abc+de", "abc cde"),
            ("a{7}", "aaa"),
            (r"ab\d+cd", ""),
            ("a[12]b", "(a1b|a2b)"),
            (r"a\.\bc", "a.c"),
            ("(?i)ksΣ", "ksσ"),
            ("(?i)Ա12", "(Ա12|ա12)"),
            ("(?x) a b c # d", "abc"),
        ] {
            assert_eq!(written(&regex_query(regex, Case::Exact).unwrap()), grams, "{regex}");
        }
    }

    #[test]
    fn a_like_pattern_is_broken_by_its_wildcards_and_not_by_its_escapes() {
        for (pattern, grams) in [("%ab_cd%", ""), (r"%a\_c%日本語", "a_c 日本語"), (r"\a\\b\", r"a\b \b\")] {
            assert_eq!(written(&like_query(pattern, Case::Exact)), grams, "{pattern}");
        }
    }

    #[test]
    fn whatever_has_a_character_as_its_lower_case_is_among_the_forms_of_that() {
        for letter in ('\0'..=char::MAX).filter(|letter| letter.to_lowercase().ne([*letter])) {
            let lowered = letter.to_lowercase().next().unwrap();
            assert!(case_forms(lowered, Case::Lowered).into_iter().map(fold).contains(&fold(letter)), "{letter}");
            assert!(letter.to_lowercase().skip(1).all(|rest| rest == '\u{307}'), "{letter}");
        }
    }

    #[test]
    fn a_huge_pattern_asks_for_few_grams() {
        let words = |separator| {
            (0..2_000_u64).map(|n| format!("{:016x}", n.wrapping_mul(0x9e37_79b9_7f4a_7c15))).join(separator)
        };
        assert!((1..=GRAMS_PER_BRANCH).contains(&like_query(&words("%"), Case::Ignored).tokens().len()));
        assert!((2_000..=MAX_GRAMS).contains(&regex_query(&words("|"), Case::Exact).unwrap().tokens().len()));
        let nested = format!("xyz{}ab{}", "(".repeat(50), "c){2,}".repeat(50));
        assert!(written(&regex_query(&nested, Case::Exact).unwrap()).starts_with("xyz"));
    }
}
