package cpython

// instructionBytes is the size of one, which is what later releases count in.
const instructionBytes = 2

// lineOf finds the instruction at a byte's offset in a code object's table of lines. CPython's
// Objects/lnotab_notes.txt and InternalDocs/code_objects.md have the three formats.
// An instruction that has no line gets that of the one before.
func lineOf(minor int, table []byte, first, offset int) (line int, found bool) {
	switch {
	case offset < 0: // The frame has not started.
		return first, true
	case minor == 9:
		return lineInLnotab(table, first, offset), true
	case minor == 10:
		return lineInRanges(table, first, offset)
	}
	return lineInLocations(table, first, offset)
}

func lineInLnotab(table []byte, line, offset int) int {
	for at := 0; len(table) >= 2; table = table[2:] {
		at += int(table[0])
		if at > offset {
			break
		}
		line += int(int8(table[1]))
	}
	return line
}

func lineInRanges(table []byte, line, offset int) (int, bool) {
	const noLine = -128
	for end := 0; len(table) >= 2; table = table[2:] {
		if change := int8(table[1]); change != noLine {
			line += int(change)
		}
		end += int(table[0])
		if offset < end {
			return line, true
		}
	}
	return 0, false
}

func lineInLocations(table []byte, line, offset int) (int, bool) {
	const startsEntry, sameLine, noColumns, long = 0x80, 10, 13, 14
	end := 0
	for i, first := range table {
		if first&startsEntry == 0 {
			continue
		}
		switch form := int(first >> 3 & 15); {
		case form == noColumns || form == long:
			line += signedVarint(table[i+1:])
		case form > sameLine && form < noColumns:
			line += form - sameLine
		}
		end += instructionBytes * (int(first&7) + 1)
		if offset < end {
			return line, true
		}
	}
	return 0, false
}

// signedVarint has six bits in each byte, and its sign in the lowest.
func signedVarint(data []byte) int {
	const more, maxBytes = 0x40, 6
	value := 0
	for i, b := range data[:min(len(data), maxBytes)] {
		value |= int(b&(more-1)) << (6 * i)
		if b&more == 0 {
			break
		}
	}
	if value&1 != 0 {
		return -(value >> 1)
	}
	return value >> 1
}
