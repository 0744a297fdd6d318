package host

import (
	"errors"
	"io/fs"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// tickNS is the unit of the times in /proc, on every architecture that Go supports.
const tickNS = 10_000_000

const (
	ownCPU = iota
	childrenCPU
	diskRead
	diskWrite
	readCalls
	counters
)

// usage has a figure for each counter that could be read.
type usage [counters]*int64

// amounts is usage in which nothing is missing.
type amounts [counters]int64

func (u *usage) setIO(text string) {
	u[diskRead] = numberAfter(text, "read_bytes:")
	u[diskWrite] = numberAfter(text, "write_bytes:")
	u[readCalls] = numberAfter(text, "rchar:")
}

type stat struct {
	state                       string
	parent                      int32
	threads                     int
	born                        int64
	cpuNS, childrenNS, rssBytes int64
	// isFork says that it has run no program of its own. Its faults are the minor ones.
	isFork bool
	faults int64
}

// forkedNoExec is the kernel's PF_FORKNOEXEC.
const forkedNoExec = 0x40

func parseStat(text string) (stat, error) {
	// The name may hold anything, brackets included. The state is proc(5)'s field 3.
	var words [22]string
	if !splitWords(text[strings.LastIndexByte(text, ')')+1:], words[:]) {
		return stat{}, errors.New("not a stat file")
	}
	field := func(number int) int64 {
		n, _ := strconv.ParseInt(words[number-3], 10, 64)
		return n
	}
	return stat{
		state:      words[0],
		parent:     int32(field(4)),
		threads:    int(field(20)),
		born:       field(22),
		cpuNS:      (field(14) + field(15)) * tickNS,
		childrenNS: (field(16) + field(17)) * tickNS,
		rssBytes:   field(24) * pageBytes,
		isFork:     field(9)&forkedNoExec != 0,
		faults:     field(10),
	}, nil
}

type process struct {
	pid                          int32
	statFile, ioFile, statusFile kernelFile
	threads                      threads

	stat stat
	// resident is nil if the kernel did not give it.
	resident *resident
	// parent is as of the last reading, since by now its pid may be another's.
	parent *process
	gone   bool
	// now is this sample's reading, and seen the highest that was settled.
	now  usage
	seen amounts
	// owed was counted for descendants that this sample found gone, and overdue for
	// those of the sample before, which may have been waited for just after this
	// process was read. What has not arrived by then never will.
	owed, overdue amounts
}

func isGone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) }

func (p *process) readStat(f *fileBudget) (stat, error) {
	text, err := f.read(&p.statFile, true)
	if err != nil {
		return stat{}, err
	}
	now, err := parseStat(text)
	// In state X its usage is already its parent's. Another birth time is another process.
	if err == nil && (now.state == "X" || p.stat.state != "" && now.born != p.stat.born) {
		err = unix.ESRCH
	}
	return now, err
}

func (p *process) read(f *fileBudget) {
	p.now = usage{}
	now, err := p.readStat(f)
	p.gone = isGone(err)
	if err != nil {
		return
	}
	p.stat = now
	p.now[ownCPU], p.now[childrenCPU] = &p.stat.cpuNS, &p.stat.childrenNS
	io, _ := f.read(&p.ioFile, true) // Refused for a process that changed its user.
	p.now.setIO(io)
	status, _ := f.read(&p.statusFile, true)
	p.resident = parseResident(status)
}

// running is false for a zombie, unless only its first thread has ended.
func (p *process) running() bool {
	return p.now[ownCPU] != nil && (p.stat.state != "Z" || p.stat.threads > 1)
}

// settle adds to used what the process and its dead descendants have used since it was last settled.
func (p *process) settle(used *usage) {
	for i, total := range p.now {
		if total == nil {
			continue
		}
		gain := max(*total-p.seen[i], 0)
		p.seen[i] += gain
		gain = max(gain-p.overdue[i], 0)
		paid := min(gain, p.owed[i])
		p.overdue[i], p.owed[i] = p.owed[i]-paid, 0
		used[i] = plus(used[i], new(gain-paid))
	}
}

// addCounted adds how much of the process's final usage is in the rows already, as it
// will show in the counters of whoever waits for it.
func (p *process) addCounted(to *amounts) {
	for i := range to {
		to[i] += p.seen[i] + p.owed[i] + p.overdue[i]
	}
	to[childrenCPU], to[ownCPU] = to[childrenCPU]+to[ownCPU], 0
}

func (p *process) close(f *fileBudget) {
	f.close(&p.statFile)
	f.close(&p.ioFile)
	f.close(&p.statusFile)
	p.threads.close(f)
}

// fileBudget rations descriptors, and counts system calls.
type fileBudget struct{ spare, calls int }

func (f *fileBudget) read(file *kernelFile, keep bool) (string, error) {
	f.calls++
	if !file.open {
		f.calls += 2
		if keep && f.spare > 0 {
			if err := file.Keep(); err != nil {
				return "", err
			}
			f.spare--
		}
	}
	return file.Read()
}

func (f *fileBudget) close(file *kernelFile) {
	if file.open {
		file.Close()
		f.spare++
	}
}
