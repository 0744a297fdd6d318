package slurm

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

var partitionName = regexp.MustCompile(`^[\pL\pN_.+:@/-]+$`)

// partitionsIn takes lists as Slurm writes them, with commas between, or as people do.
func partitionsIn(lists ...string) []string {
	isBetween := func(r rune) bool { return r == ',' || r == ';' || unicode.IsSpace(r) }
	return strings.FieldsFunc(strings.Join(lists, ","), isBetween)
}

// hasPartition ignores case, which people change by mistake far more often than they tell partitions apart by it.
func hasPartition(names []string, name string) bool {
	return slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(other, name) })
}

// tidyPartitions leaves one name in each entry.
func (c *Config) tidyPartitions() error {
	isLimited := len(c.Partitions) > 0
	c.Partitions, c.SkipPartitions = partitionsIn(c.Partitions...), partitionsIn(c.SkipPartitions...)
	for _, name := range slices.Concat(c.Partitions, c.SkipPartitions) {
		if !partitionName.MatchString(name) {
			return fmt.Errorf("%+q is not a partition's name; give it in full, with no pattern or sinfo's *", name)
		}
	}
	isRecorded := func(name string) bool { return !hasPartition(c.SkipPartitions, name) }
	if isLimited && !slices.ContainsFunc(c.Partitions, isRecorded) {
		return errors.New("partitions is blank or all skipped, so no job would be recorded; give [] for all")
	}
	return nil
}

// wantsPartition is false where Slurm does not say which it is, if that could matter.
func (c Config) wantsPartition(list string) bool {
	names := partitionsIn(list)
	if len(names) == 0 {
		return len(c.Partitions)+len(c.SkipPartitions) == 0
	}
	return !slices.ContainsFunc(names, func(name string) bool {
		return hasPartition(c.SkipPartitions, name) || len(c.Partitions) > 0 && !hasPartition(c.Partitions, name)
	})
}

// CheckPartitions names the first that the cluster lacks, where slurm.conf can be read.
func (c Config) CheckPartitions(conf Conf) error {
	var known []string
	for _, line := range conf.Lines {
		if name := line["partitionname"]; name != "" && !strings.EqualFold(name, "default") {
			known = append(known, name)
		}
	}
	for _, name := range slices.Concat(c.SkipPartitions, c.Partitions) {
		if conf.IsWhole && len(known) > 0 && !hasPartition(known, name) {
			return fmt.Errorf("%s: %s has no partition %q, so that name matches no job; remove it, or use one of %s",
				c.path, confPath(), name, strings.Join(known, ", "))
		}
	}
	return nil
}
