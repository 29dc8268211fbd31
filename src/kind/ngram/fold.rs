//! The case folding of stored grams.
//!
//! The folding is part of the stored format, so it cannot follow Unicode's tables, which change. It need not: a
//! case-insensitive search asks for every form of a character that the engine would match, and folding only reduces
//! their number.

/// Folds the Latin, Greek and Cyrillic letters of most languages. Other characters stay as they are.
#[inline]
pub(super) fn fold(character: char) -> char {
    if character.is_ascii() {
        return character.to_ascii_lowercase();
    }
    let code = u32::from(character);
    let folded = match character {
        'À'..='Ö' | 'Ø'..='Þ' | 'Α'..='Ρ' | 'Σ'..='Ϋ' | 'А'..='Я' => code + 0x20,
        'Ѐ'..='Џ' => code + 0x50,
        'Ā'..='į' | 'Ĳ'..='ķ' | 'Ŋ'..='ŷ' | 'Ḁ'..='ẕ' | 'Ạ'..='ỿ' => code | 1,
        'Ĺ'..='ň' | 'Ź'..='ž' => code + code % 2,
        _ => VARIANTS.iter().find(|[variant, _]| *variant == character).map_or(code, |[_, usual]| u32::from(*usual)),
    };
    char::from_u32(folded).unwrap_or(character)
}

/// Rare forms that would otherwise multiply the grams of common letters.
const VARIANTS: [[char; 2]; 12] = [
    ['\u{212a}', 'k'],
    ['ſ', 's'],
    ['İ', 'i'],
    ['\u{212b}', 'å'],
    ['ς', 'σ'],
    ['\u{1c80}', 'в'],
    ['\u{1c81}', 'д'],
    ['\u{1c82}', 'о'],
    ['\u{1c83}', 'с'],
    ['\u{1c84}', 'т'],
    ['\u{1c85}', 'т'],
    ['\u{1c86}', 'ъ'],
];

#[cfg(test)]
mod tests {
    use super::*;

    /// Stored indexes depend on this folding.
    #[test]
    fn the_folding_is_fixed() {
        let text: String = "AZ\u{212a}ſİı ÀÞ×ß ĀĮĲĶĹŇŊŶŹŽ ΑΡΣςΫ ЀЏАЯ ḀẠỾ Ա日".chars().map(fold).collect();
        assert_eq!(text, "azksiı àþ×ß āįĳķĺňŋŷźž αρσσϋ ѐџая ḁạỿ Ա日");
        assert_eq!(('\0'..=char::MAX).filter(|letter| fold(*letter) != *letter).count(), 326);
    }
}
