"""Rows of CSV and TSV.

The reader is our own because the standard one limits a cell's size for the whole process, and cannot read a TSV file
whose quotes are ordinary characters beside one whose quotes are a spreadsheet's.
"""
from pydl.errors import FileFormatError


cpdef str unquoted(str cell):
    """Without the quotes that a spreadsheet puts around a whole cell, doubling those inside it."""
    if len(cell) < 2 or cell[0] != '"' or cell[-1] != '"' or '"' in cell[1:-1].replace('""', ""):
        return cell
    return cell[1:-1].replace('""', '"')


cdef Py_ssize_t cell_end(str line, str delimiter, Py_ssize_t start) except -1:
    cdef Py_ssize_t end = line.find(delimiter, start)
    return len(line) if end < 0 else end


cdef list split_row(str line, object lines, str delimiter, str quote, Py_ssize_t longest):
    """The cells of the row that starts with `line`, and goes on in `lines` while a quote is open."""
    cdef list cells = [], parts
    cdef Py_ssize_t start = 0, end, size
    while start <= len(line):
        while start < len(line) and line[start] == " ":
            start += 1
        if not line.startswith(quote, start):
            end = cell_end(line, delimiter, start)
            cells.append(line[start:end].strip())
            start = end + 1
            continue
        parts, size, start, end = [], 0, start + 1, line.find(quote, start + 1)
        while end < 0 or line.startswith(quote, end + 1):
            if end < 0:
                parts.append(line[start:])
                size += len(line) - start + 1
                if size > longest or (following := next(lines, None)) is None:
                    raise ValueError(f"a quote is not closed within {size:,} characters")
                line, start, end = following[1], 0, -2
            end = line.find(quote, end + 2)
        parts.append(line[start:end])
        cells.append("\n".join(parts).replace(quote + quote, quote).strip())
        start = cell_end(line, delimiter, end) + 1
        if line[end + 1:start - 1].strip():
            raise ValueError("text follows a closing quote")
    return cells


def read_rows(numbered_lines, str delimiter not None, str quote, str name, Py_ssize_t longest):
    """The number of each row's first line, and its cells, stripped of white space and at most `longest` characters.

    `quote` may be "none". If it is None, it is the double quote, but that never joins cells or rows of TSV.
    """
    cdef str line, mark = quote or '"'
    cdef bint has_begun = False
    lines = iter(numbered_lines)
    for number, line in lines:
        if not has_begun and line.strip():
            has_begun = True
            if len(line) == 5 and line.startswith("sep="):  # Excel's hint.
                continue
        if quote == "none" or mark not in line:
            cells = [cell.strip() for cell in line.split(delimiter)]
        elif quote is None and delimiter == "\t":
            cells = [unquoted(cell.strip()).strip() for cell in line.split(delimiter)]
        else:
            try:
                cells = split_row(line, lines, delimiter, mark, longest)
            except ValueError as error:
                advice = f"Inside a quoted cell, write {mark} as {mark}{mark}, or else say --quote none"
                raise FileFormatError(f"{name}:{number}: {error}. {advice}.") from None
        yield number, cells
