# cython: boundscheck=False, wraparound=False
"""Cutting text into words, and hashing runs of words. Stored models hold these hashes: they must never change."""
import unicodedata

import numpy as np

from pydl.errors import ArgumentError, OutOfMemoryError

cimport cython
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_GET_SIZE
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint64_t
from libc.stdlib cimport calloc, free


cdef extern from "Python.h":
    int PyByteArray_Resize(object buffer, Py_ssize_t size) except -1
    int PyUnicode_KIND(object text)
    void* PyUnicode_DATA(object text)
    Py_UCS4 PyUnicode_READ(int kind, const void* data, Py_ssize_t index)
    void __builtin_prefetch(const void* address)


cdef uint64_t FNV_START = 0xcbf29ce484222325ULL, FNV_PRIME = 0x100000001b3ULL, GOLDEN = 0x9e3779b97f4a7c15ULL
# Differs between processes, so that no file can be built to crowd a table. It decides slots only, never ids.
cdef uint64_t SALT = <uint64_t><int64_t>hash("pydl")


@cython.final
cdef class _Table:
    """From 64-bit keys to positive values, by linear probing."""

    def __dealloc__(self):
        free(self.slots)

    cdef Slot* home(self, uint64_t key) noexcept:
        return self.slots + (mix(key ^ SALT) & self.mask)

    cdef Slot* find(self, uint64_t key) noexcept:
        """The slot of `key`, or the free one where it belongs."""
        cdef Slot* slot = self.home(key)
        while slot.value and slot.key != key:
            slot = self.slots + ((slot - self.slots + 1) & self.mask)
        return slot

    cdef int reserve(self, size_t extra) except -1:
        cdef size_t old_size = self.mask + 1 if self.slots else 0, size = max(old_size, <size_t>64), i
        while 3 * (self.count + extra) > 2 * size:
            size *= 2
        if size == old_size:
            return 0
        cdef Slot* old = self.slots
        cdef Slot* slots = <Slot*>calloc(size, sizeof(Slot)) if self.count + extra < INT32_MAX else NULL
        if not slots:
            raise OutOfMemoryError(f"There is no room for {self.count + extra:,} different words or n-grams.")
        self.slots, self.mask = slots, size - 1
        for i in range(old_size):
            if old[i].value:
                self.find(old[i].key)[0] = old[i]
        free(old)
        return 0

    cdef int tally(self, const uint64_t* keys, Py_ssize_t count, Py_ssize_t text) except -1:
        """Count `text` once for each distinct key. Texts come in rising order."""
        cdef Py_ssize_t i
        cdef Slot* slot
        for i in range(count):
            slot = self.find(keys[i])
            if slot.last_text <= text:
                slot.key, slot.value, slot.last_text = keys[i], slot.value + 1, text + 1
                if slot.value == 1:
                    self.count += 1
                    self.reserve(1)
        return 0

    cdef tuple commonest(self, int32_t min_count):
        """The keys that were tallied at least `min_count` times, and their counts."""
        cdef Py_ssize_t i, kept = 0
        min_count = max(min_count, 1)
        for i in range(<Py_ssize_t>self.mask + 1):
            kept += self.slots[i].value >= min_count
        cdef uint64_t[::1] hashes = np.empty(kept, np.uint64)
        cdef int32_t[::1] counts = np.empty(kept, np.int32)
        for i in range(<Py_ssize_t>self.mask + 1):
            if self.slots[i].value >= min_count:
                kept -= 1
                hashes[kept], counts[kept] = self.slots[i].key, self.slots[i].value
        order = np.lexsort((hashes, np.negative(counts)))  # Commonest first, whatever the slots were.
        return np.asarray(hashes)[order], np.asarray(counts)[order]


cdef inline int append(bytearray numbers, int32_t number) except -1:
    """A bytearray grows by an eighth and in place, so a corpus never needs twice its size."""
    cdef Py_ssize_t size = PyByteArray_GET_SIZE(numbers)
    PyByteArray_Resize(numbers, size + 4)
    (<int32_t*>(PyByteArray_AS_STRING(numbers) + size))[0] = number
    return 0


# What a character is. One of the first three is its role in a word, and any of the others may be set beside it.
cdef enum:
    SPACE = 1
    LETTER = 2
    ALONE = 3
    ROLE = 3
    COMBINING = 4
    INVISIBLE = 8
    APOSTROPHE = 16
    SYMBOL = 32  # Which NFKC would spell in letters or digits, as it does a trade mark sign and a superscript.

cdef uint8_t[0x110000] TRAITS
# Scripts that are written without spaces: Thai and Lao, Myanmar, Khmer, kana, and the Chinese characters.
UNSPACED = ((0xE00, 0xEFF), (0x1000, 0x109F), (0x1780, 0x17FF), (0x3040, 0x30FF), (0x3400, 0x9FFF), (0x20000, 0x3FFFF))
# Unicode's Default_Ignorable_Code_Point, which `unicodedata` lacks, less the zero-width space, which parts words.
IGNORABLE = (
    (0xAD, 0xAD), (0x34F, 0x34F), (0x61C, 0x61C), (0x115F, 0x1160), (0x17B4, 0x17B5), (0x180B, 0x180F),
    (0x200C, 0x200F), (0x202A, 0x202E), (0x2060, 0x206F), (0x3164, 0x3164), (0xFE00, 0xFE0F), (0xFEFF, 0xFEFF),
    (0xFFA0, 0xFFA0), (0xFFF0, 0xFFF8), (0x1BCA0, 0x1BCA3), (0x1D173, 0x1D17A), (0xE0000, 0xE0FFF),
)
APOSTROPHES = "`\xb4\u02b9\u02bb\u02bc\u02bd\u055a\u05f3\u1fbd\u1fbf\u2018\u2019\u201b\u2032\ua78c\uff07\uff40"


cdef bint is_among(long code, tuple ranges) except -1:
    return any([low <= code <= high for low, high in ranges])


cdef int learn_traits(Py_UCS4 character) except -1:
    cdef str text = character
    cdef int traits = LETTER
    code, category = ord(text), unicodedata.category(text)
    if text.isspace() or category == "Cc" or text in "\u200b\u200e\u200f\ufeff":
        traits = SPACE
    elif (category[0] in "PS" and text != "_") or is_among(code, UNSPACED):
        traits = ALONE
    if is_among(code, IGNORABLE):
        traits |= INVISIBLE
    elif text in APOSTROPHES:
        traits |= APOSTROPHE
    elif category[0] == "M":
        traits |= COMBINING
    elif (category[0] == "S" or category == "No") and not unicodedata.is_normalized("NFKC", text):
        traits |= SYMBOL
    TRAITS[character] = traits
    return traits


cdef inline int traits_of(Py_UCS4 character) except -1:
    return TRAITS[character] or learn_traits(character)


cdef inline int role_of(Py_UCS4 character, bint splits_marks) except -1:
    if not splits_marks:
        return SPACE if character.isspace() else LETTER
    return traits_of(character) & ROLE


def respelled(str text not None, *, bint for_folding):
    """`text` without invisible characters, and with a straight apostrophe for any look-alike between letters.

    Text that is to be written out again keeps the joiners U+200C and U+200D, which Persian, Indic scripts and emoji
    spell with. Text `for_folding` loses them, has every look-alike straightened, and gets spaces around each symbol
    that NFKC would turn into part of the word beside it.
    """
    cdef int kind = PyUnicode_KIND(text), traits
    cdef const void* data = PyUnicode_DATA(text)
    cdef Py_ssize_t i, start = 0, size = len(text)
    cdef Py_UCS4 character
    cdef list pieces = []
    for i in range(size):
        character = PyUnicode_READ(kind, data, i)
        traits = traits_of(character)
        if traits < INVISIBLE:
            continue
        if traits & INVISIBLE and (for_folding or character not in "\u200c\u200d"):
            spelling = ""
        elif traits & APOSTROPHE and (for_folding or (0 < i < size - 1 and (text[i - 1] + text[i + 1]).isalpha())):
            spelling = "'"
        elif traits & SYMBOL and for_folding:
            spelling = f" {character} "
        else:
            continue
        pieces.append(text[start:i])
        pieces.append(spelling)
        start = i + 1
    pieces.append(text[start:])
    return "".join(pieces)


def count_unspaced(words):
    """How many letters of a script without spaces each word has."""
    cdef int64_t[::1] counts = np.zeros(len(words), np.int64)
    cdef Py_ssize_t i
    cdef Py_UCS4 character
    for i in range(counts.shape[0]):
        for character in <str?>words[i]:
            counts[i] += traits_of(character) & ROLE == ALONE and character.isalpha()
    return np.asarray(counts)


@cython.final
cdef class Tokenizer:
    """Turns texts into one stream of word numbers, given in order of first appearance, after those in `words`.

    Words are split on white space. With `splits_marks`, each punctuation mark, symbol and character of a script
    without spaces is also a word, except an apostrophe between letters. With `clusters`, such a word takes in the
    combining marks that follow it, as a Thai consonant does its vowel and tone.
    """

    cdef readonly list words
    cdef _Table table
    cdef bytearray stream
    cdef bint splits_marks, clusters

    def __cinit__(self, words=(), *, bint splits_marks=False, bint clusters=False):
        self.words, self.table, self.stream, self.splits_marks = [], _Table(), bytearray(), splits_marks
        self.clusters = clusters
        self.table.reserve(1)
        for word in words:
            self.number_of(<str?>word, 0, len(word))

    cdef int32_t number_of(self, str text, Py_ssize_t start, Py_ssize_t stop) except -1:
        cdef int kind = PyUnicode_KIND(text)
        cdef const void* data = PyUnicode_DATA(text)
        cdef uint64_t key = SALT
        cdef Py_ssize_t i
        cdef str word
        for i in range(start, stop):
            key = (key ^ <uint64_t>PyUnicode_READ(kind, data, i)) * GOLDEN
            key ^= key >> 32
        cdef Slot* slot = self.table.find(key)
        while slot.value:
            word = self.words[slot.value - 1] if slot.value <= len(self.words) else ""
            if len(word) == stop - start:
                for i in range(stop - start):
                    if word[i] != PyUnicode_READ(kind, data, start + i):
                        break
                else:
                    return slot.value - 1
            key += 1  # Another word has this key.
            slot = self.table.find(key)
        self.words.append(text[start:stop])
        slot.key, slot.value = key, len(self.words)
        self.table.count += 1
        self.table.reserve(1)
        return len(self.words) - 1

    def add(self, str text not None, int32_t end=-1):
        """Append the words of `text`, and then the number `end` unless it is -1. Returns the stream's length."""
        cdef int kind = PyUnicode_KIND(text), role
        cdef const void* data = PyUnicode_DATA(text)
        cdef Py_ssize_t start, i = 0, size = len(text)
        cdef Py_UCS4 character
        while i < size:
            start, role = i, role_of(PyUnicode_READ(kind, data, i), self.splits_marks)
            i += 1
            while role == LETTER and i < size:
                character = PyUnicode_READ(kind, data, i)
                if character == "'" and self.splits_marks and i + 1 < size:
                    character = PyUnicode_READ(kind, data, i + 1)
                if role_of(character, self.splits_marks) != LETTER:
                    break
                i += 1
            while role == ALONE and self.clusters and i < size and traits_of(PyUnicode_READ(kind, data, i)) & COMBINING:
                i += 1
            if role != SPACE:
                append(self.stream, self.number_of(text, start, i))
        if end != -1:
            append(self.stream, end)
        return len(self.stream) // 4

    def add_lines(self, str text not None, int32_t end):
        """Append the words of `text`, and the number `end` for each line feed."""
        cdef list lines = text.split("\n")
        rest = lines.pop()
        for line in lines:
            self.add(line, end)
        self.add(rest)

    def take(self):
        """The stream as int32, without a copy. A new one begins."""
        stream, self.stream = self.stream, bytearray()
        return np.frombuffer(stream, np.int32)


def hash_words(words):
    """The 64-bit FNV-1a hash of each word's UTF-8."""
    cdef uint64_t[::1] hashes = np.empty(len(words), np.uint64)
    cdef uint8_t byte
    cdef Py_ssize_t i
    for i in range(hashes.shape[0]):
        hashes[i] = FNV_START
        for byte in <bytes>(<str?>words[i]).encode("utf-8", "surrogatepass"):
            hashes[i] = (hashes[i] ^ byte) * FNV_PRIME
    return np.asarray(hashes)


cdef int check_texts(
    const int32_t[::1] tokens, const int64_t[::1] starts, const int64_t[::1] stops, Py_ssize_t words
) except -1:
    cdef Py_ssize_t text, i
    if starts.shape[0] != stops.shape[0] or starts.shape[0] >= INT32_MAX:
        raise ArgumentError("n-grams: each text needs a start and a stop.")
    for text in range(starts.shape[0]):
        if not 0 <= starts[text] <= stops[text] <= tokens.shape[0]:
            raise ArgumentError("n-grams: a text lies outside `tokens`.")
    for i in range(tokens.shape[0]):
        if not 0 <= tokens[i] < words:
            raise ArgumentError("n-grams: a token has no hash.")
    return 0


@cython.final
cdef class _Ngrams:
    """Walks texts: text t is tokens[starts[t]:stops[t]], and a token is a position in `word_hashes`.

    A word's n-gram hash is its own. That of a longer run is mix(GOLDEN * h + w), where h is the hash of the run
    without its last word and w is the hash of that word.
    """

    cdef const int32_t[::1] tokens
    cdef const int64_t[::1] starts, stops
    cdef const uint64_t[::1] word_hashes
    cdef uint64_t[::1] keys
    cdef Py_ssize_t longest

    def __cinit__(self, tokens, starts, stops, word_hashes, Py_ssize_t longest):
        self.tokens, self.starts, self.stops, self.word_hashes = tokens, starts, stops, word_hashes
        self.longest = longest
        if not 1 <= longest <= 8:
            raise ArgumentError("n-grams: `longest` must be from 1 to 8.")
        check_texts(self.tokens, self.starts, self.stops, len(word_hashes))
        self.keys = np.empty(longest * int((stops - starts).max(initial=1)), np.uint64)

    cdef Py_ssize_t hash_text(self, Py_ssize_t text, _Table table) noexcept:
        """Fill `keys` and return their number. Their slots are fetched meanwhile, as each is a cache miss."""
        cdef Py_ssize_t first, last, count = 0, stop = self.stops[text]
        cdef uint64_t key = 0, word
        for first in range(self.starts[text], stop):
            for last in range(first, min(first + self.longest, stop)):
                word = self.word_hashes[self.tokens[last]]
                key = word if last == first else extended(key, word)
                __builtin_prefetch(table.home(key))
                self.keys[count] = key
                count += 1
        return count


def count_ngrams(tokens, starts, stops, word_hashes, longest, int32_t min_count):
    """The hashes of the runs of up to `longest` words that at least `min_count` texts hold, and how many hold each."""
    cdef _Ngrams ngrams = _Ngrams(tokens, starts, stops, word_hashes, longest)
    cdef _Table table = _Table()
    cdef Py_ssize_t text
    table.reserve(1)
    for text in range(ngrams.starts.shape[0]):
        table.tally(&ngrams.keys[0], ngrams.hash_text(text, table), text)
    return table.commonest(min_count)


@cython.final
cdef class NgramIndex:
    """Numbers n-grams by their position in `hashes`."""

    def __cinit__(self, const uint64_t[::1] hashes not None):
        cdef Py_ssize_t i
        cdef Slot* slot
        self.table = _Table()
        self.table.reserve(hashes.shape[0])
        for i in range(hashes.shape[0]):
            slot = self.table.find(hashes[i])
            slot.key, slot.value = hashes[i], i + 1

    def bags(self, tokens, starts, stops, word_hashes, longest):
        """The numbers of each text's known n-grams, once each, end to end; and the texts' bounds among them."""
        cdef _Ngrams ngrams = _Ngrams(tokens, starts, stops, word_hashes, longest)
        cdef int64_t[::1] bounds = np.zeros(len(starts) + 1, np.int64)
        cdef bytearray numbers = bytearray()
        cdef Py_ssize_t text, i, count
        cdef Slot* slot
        for text in range(ngrams.starts.shape[0]):
            count = ngrams.hash_text(text, self.table)
            for i in range(count):
                slot = self.table.find(ngrams.keys[i])
                if slot.value and not slot.last_text:
                    append(numbers, slot.value - 1)
                    slot.last_text = 1
            for i in range(count):
                self.table.find(ngrams.keys[i]).last_text = 0
            bounds[text + 1] = len(numbers) // 4
        return np.frombuffer(numbers, np.int32), np.asarray(bounds)
