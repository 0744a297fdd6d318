package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/gpuprof/gpuprof/report/store"
	"github.com/gpuprof/gpuprof/slurm"
)

var (
	configFlag = flagWithDefault("config", "/etc/gpuprof/slurm.toml", "read the cluster's settings from `FILE`")
	storeFlag  = textFlag("store", "", "the store's `DIR`, if it is not the one in slurm.toml")
)

// storeOf gives the store that a flag or the settings name.
func storeOf(c *cli.Context) (string, error) {
	if dir := c.String("store"); dir != "" {
		return dir, nil
	}
	config, err := slurm.ReadConfig(c.String("config"), c.IsSet("config"))
	if err == nil && config.Store == "" {
		err = fmt.Errorf("no store is named; give --store DIR, or set GPUPROF_STORE, or store in %s", c.String("config"))
	}
	return config.Store, err
}

var compactCommand = &cli.Command{
	Name:      "compact",
	Usage:     "merge a store's small files, and drop its old jobs",
	UsageText: "gpuprof compact [--store DIR] [--retention TIME]",
	Flags: []cli.Flag{
		storeFlag, configFlag,
		textFlag("retention", "store_retention, for the store in slurm.toml",
			"drop the months that ended over `TIME` ago, such as 400d"),
	},
	Action: compact,
}

func isSameDir(a, b string) bool {
	first, noFirst := os.Stat(a)
	second, noSecond := os.Stat(b)
	return noFirst == nil && noSecond == nil && os.SameFile(first, second)
}

func compact(c *cli.Context) error {
	dir, noStore := storeOf(c)
	retention := c.String("retention")
	if config, err := slurm.ReadConfig(c.String("config"), false); err == nil && isSameDir(config.Store, dir) {
		retention = cmp.Or(retention, config.StoreRetention)
	}
	keep, badRetention := parsePeriod("--retention", retention)
	if err := cmp.Or(noArguments(c, "name the store with --store"), noStore, badRetention); err != nil {
		return err
	}
	if _, err := os.Stat(dir); err != nil {
		return fmt.Errorf("cannot open the store: %w; name it with --store", err)
	}
	if err := store.Compact(dir, keep); err != nil {
		first, _, _ := strings.Cut(err.Error(), "\n")
		return errors.New(first + "; run this as the store's owner or as root, and move any damaged file out of the store")
	}
	return nil
}
