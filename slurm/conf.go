package slurm

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// Conf is one of Slurm's own files, such as gres.conf, with those that it includes.
type Conf struct {
	// Lines has each line's values by their keys, which are in lower case.
	Lines []map[string]string
	// IsWhole is false if the file, or one that it includes, could not be read.
	IsWhole bool
}

var (
	confComment = regexp.MustCompile(`(?m)(^|[^\\])#.*`)
	continued   = regexp.MustCompile(`\\[ \t\r]*\n`)
	keyAndValue = regexp.MustCompile(`([\w.]+)\s*=\s*(?:"([^"]*)"|(\S+))`)
	inclusion   = regexp.MustCompile(`(?i)^\s*include\s+"?([^"\s]+)`)
)

// confPath is where slurm.conf is. A hook is always told, even where slurmd fetches the file from the controller.
func confPath() string { return cmp.Or(os.Getenv("SLURM_CONF"), "/etc/slurm/slurm.conf") }

// ReadSlurmConf reads slurm.conf.
func ReadSlurmConf() Conf { return Conf{}.Beside(filepath.Base(confPath())) }

// Beside reads another file in the directory of c, which is slurm.conf.
func (c Conf) Beside(name string) Conf {
	other := Conf{IsWhole: true}
	other.add(filepath.Join(filepath.Dir(confPath()), name), c.Value("clustername"), map[string]bool{})
	return other
}

func (c *Conf) add(path, cluster string, seen map[string]bool) {
	text, err := readBounded(path, maxSlurmConfBytes)
	if err != nil || seen[path] {
		c.IsWhole = false
		return
	}
	seen[path] = true
	for line := range strings.Lines(continued.ReplaceAllString(confComment.ReplaceAllString(string(text), "$1"), "")) {
		if match := inclusion.FindStringSubmatch(line); match != nil {
			included := strings.ReplaceAll(match[1], "%c", strings.ToLower(cmp.Or(cluster, c.Value("clustername"))))
			if !filepath.IsAbs(included) {
				included = filepath.Join(filepath.Dir(confPath()), included)
			}
			c.add(included, cluster, seen)
			continue
		}
		values := map[string]string{}
		for _, match := range keyAndValue.FindAllStringSubmatch(line, -1) {
			values[strings.ToLower(match[1])] = match[2] + match[3]
		}
		if len(values) > 0 {
			c.Lines = append(c.Lines, values)
		}
	}
}

// Value gives the last that a key has, or "".
func (c Conf) Value(key string) (value string) {
	for _, line := range c.Lines {
		value = cmp.Or(line[key], value)
	}
	return value
}
