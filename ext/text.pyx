# cython: boundscheck=False, wraparound=False
"""Cutting text into words, and hashing runs of words. Stored models hold these hashes: they must never change."""
import unicodedata

import numpy as np

from pydl.errors import ArgumentError, OutOfMemoryError

cimport cython
cimport numpy as cnp
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_GET_SIZE
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint16_t, uint64_t
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memcpy

from pydl._core.key_table cimport KeyTable, Slot, commonest, extended, fetch_slots, find, tally

cnp.import_array()


cdef extern from "Python.h":
    int PyByteArray_Resize(object buffer, Py_ssize_t size) except -1
    str PyUnicode_FromKindAndData(int kind, const void* data, Py_ssize_t size)
    bint PyUnicode_IS_ASCII(object text)


cdef uint64_t FNV_START = 0xcbf29ce484222325ULL, FNV_PRIME = 0x100000001b3ULL, GOLDEN = 0x9e3779b97f4a7c15ULL
cdef uint64_t HASHED = 1ULL << 63  # In the key of a word that is too long to be its own key.

cdef enum:
    WORDS_AT_ONCE = 64


cdef inline int append(bytearray stream, const int32_t* numbers, Py_ssize_t count) except -1:
    """A bytearray grows by an eighth and in place, so a corpus never needs twice its size."""
    cdef Py_ssize_t size = PyByteArray_GET_SIZE(stream)
    PyByteArray_Resize(stream, size + 4 * count)
    memcpy(PyByteArray_AS_STRING(stream) + size, numbers, 4 * count)
    return 0


cdef cnp.ndarray viewed(bytearray stream, int dtype, Py_ssize_t itemsize):
    """`np.frombuffer`, in a fifth of the time, for a stream that nobody else holds."""
    cdef cnp.npy_intp size = len(stream) // itemsize
    cdef cnp.ndarray array = cnp.PyArray_SimpleNewFromData(1, &size, dtype, PyByteArray_AS_STRING(stream))
    cnp.set_array_base(array, memoryview(stream))
    return array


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
    cdef int kind = kind_of(<void*>text), traits
    cdef const void* data = data_of(<void*>text)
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


@cython.final
cdef class Folding:
    """`fold`, but quicker: it is applied once to each character, and a text whose characters cannot act on each other
    is put together from the results. `fold` may look at neighbours only as Unicode's normal forms do, and at marks.
    """

    cdef object fold
    # For each character of the first plane, 0 until it is met. Then its result's length plus 1, or 255 if it has no
    # result of its own, and above that up to three characters.
    cdef uint64_t* results

    def __cinit__(self, fold):
        self.fold, self.results = fold, <uint64_t*>calloc(0x10000, sizeof(uint64_t))
        if not self.results:
            raise MemoryError()

    def __dealloc__(self):
        free(self.results)

    cdef uint64_t learn(self, Py_UCS4 character) except 0:
        cdef str text = character, folded = self.fold(text)
        cdef uint64_t result = 255
        firsts = unicodedata.normalize("NFKD", text)[:1] + folded[:1]
        joins = any([unicodedata.category(each)[0] == "M" or "\u1100" <= each <= "\u11ff" for each in firsts])
        if not joins and len(folded) <= 3 and max(folded, default="") <= "\uffff":
            result = sum([ord(each) << 16 * place for place, each in enumerate(folded, 1)]) + len(folded) + 1
        self.results[character] = result
        return result

    def __call__(self, str text not None):
        cdef int kind = kind_of(<void*>text)
        cdef const void* data = data_of(<void*>text)
        cdef Py_ssize_t i, used = 0, size = len(text)
        cdef uint64_t result
        cdef Py_UCS4 character
        cdef uint16_t* folded = <uint16_t*>malloc((3 * size + 1) * sizeof(uint16_t))
        if not folded:
            raise MemoryError()
        try:
            for i in range(size):
                character = PyUnicode_READ(kind, data, i)
                result = self.results[character] or self.learn(character) if character < 0x10000 else 255
                folded[used] = <uint16_t>(result >> 16)
                if <uint8_t>result == 2:
                    used += 1
                elif result == 255:
                    return self.fold(text)
                else:
                    folded[used + 1], folded[used + 2] = <uint16_t>(result >> 32), result >> 48
                    used += <uint8_t>result - 1
            return PyUnicode_FromKindAndData(sizeof(uint16_t), folded, used)
        finally:
            free(folded)


def count_unspaced(words):
    """How many letters of a script without spaces each word has."""
    cdef int64_t[::1] counts = np.zeros(len(words), np.int64)
    cdef Py_ssize_t i
    cdef Py_UCS4 character
    for i in range(counts.shape[0]):
        for character in <str?>words[i]:
            counts[i] += traits_of(character) & ROLE == ALONE and character.isalpha()
    return np.asarray(counts)


cdef inline uint64_t key_of(int kind, const void* data, Py_ssize_t start, Py_ssize_t stop, uint64_t salt) noexcept:
    """Up to seven characters of Latin-1 are their own key, so most words are found without being compared."""
    cdef uint64_t character, every = 0, packed = 1, key = salt
    cdef Py_ssize_t i
    for i in range(start, stop):
        character = PyUnicode_READ(kind, data, i)
        every, packed, key = every | character, packed << 8 | character, (key ^ character) * GOLDEN
        key ^= key >> 32
    return packed if stop - start < 8 and every < 256 else key | HASHED


cdef inline bint is_spelled(str word, int kind, const void* data, Py_ssize_t start, Py_ssize_t stop) noexcept:
    cdef int word_kind = kind_of(<void*>word)
    cdef const void* characters = data_of(<void*>word)
    cdef Py_ssize_t i
    if len(word) != stop - start:
        return False
    for i in range(stop - start):
        if PyUnicode_READ(word_kind, characters, i) != PyUnicode_READ(kind, data, start + i):
            return False
    return True


@cython.final
cdef class Tokenizer:
    """Turns texts into one stream of word numbers, given in order of first appearance, after those in `words`.

    Words are split on white space. With `splits_marks`, each punctuation mark, symbol and character of a script
    without spaces is also a word, except an apostrophe between letters. With `clusters`, such a word takes in the
    combining marks that follow it, as a Thai consonant does its vowel and tone.
    """

    cdef readonly list words
    cdef KeyTable keys
    cdef bytearray stream
    cdef bint splits_marks, clusters

    def __cinit__(self, words=(), *, bint splits_marks=False, bint clusters=False):
        cdef str word
        cdef uint64_t key
        self.words, self.keys, self.stream, self.splits_marks = [], KeyTable(), bytearray(), splits_marks
        self.clusters = clusters
        for each in words:
            word = <str?>each
            key = key_of(kind_of(<void*>word), data_of(<void*>word), 0, len(word), self.keys.table.salt)
            self.number_of(word, 0, len(word), key)

    cdef int32_t number_of(self, str text, Py_ssize_t start, Py_ssize_t stop, uint64_t key) except -1:
        cdef Slot* slot = find(&self.keys.table, key)
        while slot.value:
            if key < HASHED:
                return slot.value - 1
            word = self.words[slot.value - 1] if slot.value <= len(self.words) else ""
            if is_spelled(<str?>word, kind_of(<void*>text), data_of(<void*>text), start, stop):
                return slot.value - 1
            key = (key + 1) | HASHED  # Another word has this key.
            slot = find(&self.keys.table, key)
        self.words.append(text[start:stop])
        slot.key, slot.value = key, len(self.words)
        self.keys.table.count += 1
        self.keys.reserve(1)
        return len(self.words) - 1

    cdef inline Py_ssize_t end_of_word(self, int kind, const void* data, Py_ssize_t i, Py_ssize_t size) except -1:
        cdef int role = role_of(PyUnicode_READ(kind, data, i), self.splits_marks)
        cdef Py_UCS4 character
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
        return i

    cpdef Py_ssize_t add(self, str text, int32_t end=-1) except -1:
        """Append the words of `text`, and then the number `end` unless it is -1. Returns the stream's length."""
        cdef Py_ssize_t word, count, i = 0, size = len(text)
        cdef int kind = kind_of(<void*>text)
        cdef const void* data = data_of(<void*>text)
        cdef Py_ssize_t[WORDS_AT_ONCE] starts, stops
        cdef uint64_t[WORDS_AT_ONCE] keys
        cdef int32_t[WORDS_AT_ONCE] numbers
        while i < size:
            count = 0
            while i < size and count < WORDS_AT_ONCE:
                if role_of(PyUnicode_READ(kind, data, i), self.splits_marks) == SPACE:
                    i += 1
                    continue
                starts[count], i = i, self.end_of_word(kind, data, i, size)
                stops[count], keys[count] = i, key_of(kind, data, starts[count], i, self.keys.table.salt)
                count += 1
            fetch_slots(&self.keys.table, keys, count)
            for word in range(count):
                numbers[word] = self.number_of(text, starts[word], stops[word], keys[word])
            append(self.stream, numbers, count)
        append(self.stream, &end, end != -1)
        return len(self.stream) // 4

    def add_each(self, texts):
        """Append the words of each text. Returns the stream's length before each, and after each."""
        cdef int64_t length = len(self.stream) // 4
        cdef bytearray bounds = bytearray()
        append(bounds, <int32_t*>&length, 2)
        for text in texts:
            length = self.add(text)
            append(bounds, <int32_t*>&length, 2)
        every = viewed(bounds, cnp.NPY_INT64, sizeof(int64_t))
        return every[:len(every) - 1], every[1:]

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
        return viewed(stream, cnp.NPY_INT32, sizeof(int32_t))


def hash_words(words):
    """The 64-bit FNV-1a hash of each word's UTF-8."""
    cdef cnp.npy_intp i, count = len(words)
    cdef cnp.ndarray hashes = cnp.PyArray_EMPTY(1, &count, cnp.NPY_UINT64, 0)
    cdef uint64_t state
    cdef const uint8_t* start
    cdef uint8_t byte
    for i in range(count):
        word = <object><str?>words[i]
        if PyUnicode_IS_ASCII(word):
            start = <uint8_t*>data_of(<void*>word)
        else:
            word = word.encode("utf-8", "surrogatepass")
            start = <bytes>word
        state = FNV_START
        for byte in start[:len(word)]:
            state = (state ^ byte) * FNV_PRIME
        (<uint64_t*>cnp.PyArray_DATA(hashes))[i] = state
    return hashes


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

    cdef Py_ssize_t hash_text(self, Py_ssize_t text) noexcept:
        """Fill `keys` and return their number."""
        cdef Py_ssize_t first, last, count = 0, stop = self.stops[text]
        cdef uint64_t key = 0, word
        for first in range(self.starts[text], stop):
            for last in range(first, min(first + self.longest, stop)):
                word = self.word_hashes[self.tokens[last]]
                key = word if last == first else extended(key, word)
                self.keys[count] = key
                count += 1
        return count


def count_ngrams(tokens, starts, stops, word_hashes, longest, int32_t min_count):
    """The hashes of the runs of up to `longest` words that at least `min_count` texts hold, and how many hold each."""
    cdef _Ngrams ngrams = _Ngrams(tokens, starts, stops, word_hashes, longest)
    cdef KeyTable counts = KeyTable()
    cdef Py_ssize_t text
    for text in range(ngrams.starts.shape[0]):
        if not tally(&counts.table, &ngrams.keys[0], ngrams.hash_text(text), text):
            raise OutOfMemoryError(f"There is no room for {counts.table.count:,} different words or n-grams.")
    return commonest([counts], min_count)


@cython.final
cdef class NgramIndex:
    """Numbers n-grams by their position in `hashes`."""

    def __cinit__(self, const uint64_t[::1] hashes not None):
        cdef Py_ssize_t i
        cdef Slot* slot
        self.keys = KeyTable()
        self.keys.reserve(hashes.shape[0])
        for i in range(hashes.shape[0]):
            fetch_slots(&self.keys.table, &hashes[min(i + 16, hashes.shape[0] - 1)], 1)
            slot = find(&self.keys.table, hashes[i])
            slot.key, slot.value = hashes[i], i + 1

    def bags(self, tokens, starts, stops, word_hashes, longest):
        """The numbers of each text's known n-grams, once each, end to end; and the texts' bounds among them."""
        cdef _Ngrams ngrams = _Ngrams(tokens, starts, stops, word_hashes, longest)
        cdef int64_t[::1] bounds = np.zeros(len(starts) + 1, np.int64)
        cdef bytearray numbers = bytearray()
        cdef Py_ssize_t text, i, count
        cdef Slot* slot
        cdef int32_t number
        for text in range(ngrams.starts.shape[0]):
            count = ngrams.hash_text(text)
            fetch_slots(&self.keys.table, &ngrams.keys[0], count)
            try:
                for i in range(count):
                    slot = find(&self.keys.table, ngrams.keys[i])
                    if slot.value and not slot.last_text:
                        number, slot.last_text = slot.value - 1, 1
                        append(numbers, &number, 1)
            finally:
                for i in range(count):
                    find(&self.keys.table, ngrams.keys[i]).last_text = 0
            bounds[text + 1] = len(numbers) // 4
        return np.frombuffer(numbers, np.int32), np.asarray(bounds)
