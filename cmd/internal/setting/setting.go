// Package setting reads the values that both a flag and the Slurm hooks' file can give. name is what the user called it.
package setting

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Budget gives a percentage as a fraction.
func Budget(name, text string) (float64, error) {
	number, isPercentage := strings.CutSuffix(text, "%")
	percent, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if err != nil || !isPercentage || !(percent >= 0.01 && percent <= 100) {
		return 0, fmt.Errorf("cannot use %s %q; give a percentage from 0.01%% to 100%%, such as 1%%", name, text)
	}
	return percent / 100, nil
}

// HangAfter gives a value for tracer.Options.
func HangAfter(name, text string) (time.Duration, error) {
	if special, found := map[string]time.Duration{"": 0, "never": -1}[text]; found {
		return special, nil
	}
	after, err := time.ParseDuration(text)
	if err != nil || after < time.Second {
		return 0, fmt.Errorf("cannot use %s %q; give a time of 1s or more with its unit, such as 5m, or never", name, text)
	}
	return after, nil
}
