package symbols

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/samber/lo"
	"golang.org/x/arch/x86/x86asm"
)

// Point is an instruction to probe.
type Point struct {
	Offset uint64
	// Stepped says that the kernel has to single-step it. That costs a second
	// trap, and in a virtual machine several times what emulating it does.
	Stepped bool
	// InFrame marks an exit that comes before the function has given up its stack.
	InFrame bool
}

type instruction struct {
	x86asm.Inst
	at int
}

const canaryOffset = 0x28

var endbr64 = []byte{0xf3, 0x0f, 0x1e, 0xfa}

// decode stops with an error at the first instruction that it is not sure of.
func decode(code []byte) (instructions []instruction, err error) {
	for at := 0; at < len(code); {
		inst := x86asm.Inst{Op: x86asm.NOP, Len: len(endbr64)}
		if !bytes.HasPrefix(code[at:], endbr64) {
			// x86asm gives wrong lengths for some VEX and EVEX instructions.
			vector := code[at] == 0xc4 || code[at] == 0xc5 || code[at] == 0x62
			if inst, err = x86asm.Decode(code[at:], 64); err != nil || inst.Op == 0 || vector {
				return instructions, fmt.Errorf("the instruction at byte %d does not decode", at)
			}
		}
		instructions = append(instructions, instruction{inst, at})
		at += inst.Len
	}
	return instructions, nil
}

func (i instruction) target() (at int, branches bool) {
	relative, branches := i.Args[0].(x86asm.Rel)
	return i.at + i.Len + int(relative), branches
}

// emulated lists what every supported kernel emulates: relative branches and the push of a register.
func (i instruction) emulated() bool {
	if _, branches := i.target(); branches {
		return i.Op != x86asm.JRCXZ && i.Op != x86asm.LOOP && i.Op != x86asm.LOOPE && i.Op != x86asm.LOOPNE
	}
	_, register := i.Args[0].(x86asm.Reg)
	return i.Op == x86asm.PUSH && register
}

func (f Function) point(i instruction) Point {
	return Point{Offset: f.Offset + uint64(i.at), Stepped: !i.emulated()}
}

// Entry is where to probe a function's start. Leading instructions that change
// only flags are passed over if that reaches an emulated one, as in libcuda,
// whose functions open with a comparison and a branch. The arguments and the
// return address are still in place there.
func (f Function) Entry() Point {
	instructions, _ := decode(f.Code)
	for _, i := range instructions {
		if i.emulated() && !branchesInto(instructions, 1, i.at) {
			return f.point(i)
		}
		if i.Op != x86asm.CMP && i.Op != x86asm.TEST && i.Op != x86asm.NOP {
			break
		}
	}
	return Point{Offset: f.Offset, Stepped: true}
}

// plain instructions take no time to speak of, and always go on to the next.
var plain = []x86asm.Op{
	x86asm.NOP, x86asm.MOV, x86asm.MOVZX, x86asm.MOVSX, x86asm.MOVSXD, x86asm.LEA, x86asm.ADD, x86asm.SUB, x86asm.XOR,
	x86asm.AND, x86asm.OR, x86asm.CMP, x86asm.TEST, x86asm.PXOR, x86asm.XORPS, x86asm.MOVAPS, x86asm.MOVUPS, x86asm.MOVQ,
}

// PastEntry finds the first emulated instruction, if every call reaches it once
// and at once, and how much of the stack the function has taken by then.
func (f Function) PastEntry() (_ Point, stackUsed uint16, found bool) {
	instructions, _ := decode(f.Code)
	for _, i := range instructions {
		size, constant := i.Args[1].(x86asm.Imm)
		switch movesStack := i.Args[0] == x86asm.RSP || i.Args[0] == x86asm.ESP; {
		case i.emulated():
			return f.point(i), stackUsed, !branchesInto(instructions, 1, i.at)
		case movesStack && i.Op == x86asm.SUB && constant && size >= 0 && int64(stackUsed)+int64(size) <= math.MaxUint16:
			stackUsed += uint16(size)
		case movesStack || !slices.Contains(plain, i.Op):
			return Point{}, 0, false
		}
	}
	return Point{}, 0, false
}

func branchesInto(instructions []instruction, from, to int) bool {
	return slices.ContainsFunc(instructions, func(i instruction) bool {
		at, branches := i.target()
		return branches && from <= at && at <= to
	})
}

// Exits are the instructions by which a function leaves its frame: returns and
// tail jumps. A probe in the middle of an instruction would corrupt the job, so
// a function is refused unless all of it decodes and every branch agrees.
func (f Function) Exits() ([]Point, error) {
	instructions, err := decode(f.Code)
	if err != nil {
		return nil, err
	}
	starts := lo.Associate(instructions, func(i instruction) (int, bool) { return i.at, true })
	var exits []Point
	for n, i := range instructions {
		at, branches := i.target()
		inside := branches && 0 <= at && at < len(f.Code)
		if inside && !starts[at] {
			return nil, fmt.Errorf("the branch at byte %d lands inside an instruction", i.at)
		}
		if i.Op == x86asm.RET || i.Op == x86asm.JMP && !inside && (n == 0 || instructions[n-1].shrinksStack()) {
			exits = append(exits, f.exit(instructions, n))
		}
	}
	if len(exits) == 0 {
		return nil, errors.New("it never returns")
	}
	return exits, nil
}

// exit prefers the stack protector's branch just before instruction n, if
// nothing can come between them, since that is emulated and a return is not.
func (f Function) exit(instructions []instruction, n int) Point {
	check := n - 1
	for check > 0 && slices.Contains([]x86asm.Op{x86asm.POP, x86asm.LEAVE, x86asm.ADD, x86asm.LEA, x86asm.MOV}, instructions[check].Op) {
		check--
	}
	if check < 1 || instructions[check].Op != x86asm.JNE || branchesInto(instructions, instructions[check].at, instructions[n].at) {
		return f.point(instructions[n])
	}
	if canary, _ := instructions[check-1].Args[1].(x86asm.Mem); canary.Segment != x86asm.FS || canary.Disp != canaryOffset {
		return f.point(instructions[n])
	}
	return Point{Offset: f.Offset + uint64(instructions[check].at), InFrame: true}
}

func (i instruction) shrinksStack() bool {
	return i.Op == x86asm.POP || i.Op == x86asm.LEAVE || i.Op == x86asm.ADD && i.Args[0] == x86asm.RSP
}
