// Package setting reads the values that flags and the Slurm hooks' file give. name is what the user called it.
package setting

import (
	"fmt"
	"math"
	"regexp"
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

var amount = regexp.MustCompile(`^([1-9]\d{0,2}(?:,\d{3})+|[\d_]*\.?\d*(?:e\+?\d+)?) *([kmgtpe]?) *(?:flops?(?:/s)?|tokens)?$`)

// Amount reads a count such as 4,194,304, 4M or 1.2e15. It is nil for no text.
func Amount(name, text string) (*float64, error) {
	if text == "" {
		return nil, nil
	}
	if match := amount.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text))); match != nil {
		n, err := strconv.ParseFloat(strings.NewReplacer(",", "", "_", "").Replace(match[1]), 64)
		if match[2] != "" {
			n *= math.Pow(1000, float64(1+strings.Index("kmgtpe", match[2])))
		}
		if err == nil && n >= 1 && n <= 1e30 {
			return &n, nil
		}
	}
	return nil, fmt.Errorf("cannot use %s %q; give a number from 1 up, such as 524288, 4M or 1.2e15", name, text)
}
