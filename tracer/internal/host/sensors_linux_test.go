package host

import (
	"testing"
	"time"

	"github.com/gpuprof/gpuprof/tracer/internal/host/hosttest"
)

const intel = `
	class/hwmon/hwmon0/name coretemp
	class/hwmon/hwmon0/temp1_label Package id 0
	class/hwmon/hwmon0/temp1_input 61000
	class/hwmon/hwmon0/temp2_label Core 0
	class/hwmon/hwmon0/temp2_input 99000
	class/hwmon/hwmon1/name coretemp
	class/hwmon/hwmon1/temp1_label Package id 1
	class/hwmon/hwmon1/temp1_input 67000
	class/hwmon/hwmon2/name board
	class/hwmon/hwmon2/temp1_label Inlet Temp
	class/hwmon/hwmon2/temp1_input 23500
	class/hwmon/hwmon2/temp2_label PSU1 Inlet
	class/hwmon/hwmon2/temp2_input 41000
	class/hwmon/hwmon2/temp3_label Inlet 2
	class/hwmon/hwmon2/temp3_input 127000
	class/powercap/intel-rapl:0/name package-0
	class/powercap/intel-rapl:0/energy_uj 1000000
	class/powercap/intel-rapl:0/max_energy_range_uj 262000000000
	class/powercap/intel-rapl:0:0/name dram
	class/powercap/intel-rapl:0:0/energy_uj 0
	class/powercap/intel-rapl:1/name package-1
	class/powercap/intel-rapl:1/energy_uj 261900000000
	class/powercap/intel-rapl:1/max_energy_range_uj 262000000000
	class/powercap/intel-rapl:2/name psys
	class/powercap/intel-rapl:2/energy_uj 0
	class/powercap/intel-rapl-mmio:0/name package-0
	class/powercap/intel-rapl-mmio:0/energy_uj 0`

// The sensors are read before and after two seconds' change.
func TestNodes(t *testing.T) {
	for name, c := range map[string]struct{ before, after, want string }{
		"Intel, with a counter that wraps": {intel, `
			class/powercap/intel-rapl:0/energy_uj 301000000
			class/powercap/intel-rapl:0:0/energy_uj 50000000
			class/powercap/intel-rapl:1/energy_uj 220000000
			class/powercap/intel-rapl:2/energy_uj 900000000
			class/powercap/intel-rapl-mmio:0/energy_uj 300000000`, "67 310 23.5"},
		"a counter that is reset":   {intel, "class/powercap/intel-rapl:0/energy_uj 5\nclass/powercap/intel-rapl:1/energy_uj 5", "67 - 23.5"},
		"counters that do not move": {intel, "", "67 - 23.5"},
		"AMD, with a meter in place of unreadable counters": {`
			class/hwmon/hwmon0/name k10temp
			class/hwmon/hwmon0/temp1_label Tctl
			class/hwmon/hwmon0/temp1_input 58250
			class/hwmon/hwmon0/temp3_label Tccd1
			class/hwmon/hwmon0/temp3_input 70000
			class/hwmon/hwmon1/name amd_hsmp_hwmon
			class/hwmon/hwmon1/power1_input 200000000
			class/hwmon/hwmon2/name amd_hsmp_hwmon
			class/hwmon/hwmon2/power1_input 180500000
			class/powercap/intel-rapl:0/name package-0`, "", "58.3 380.5 none"},
		"AMD, with an offset": {`
			class/hwmon/hwmon0/name zenpower
			class/hwmon/hwmon0/temp1_label Tdie
			class/hwmon/hwmon0/temp1_input 50000
			class/hwmon/hwmon0/temp2_label Tctl
			class/hwmon/hwmon0/temp2_input 77000
			class/hwmon/hwmon0/power1_label SVI2_P_Core
			class/hwmon/hwmon0/power1_input 60000000
			class/hwmon/hwmon0/power2_label SVI2_P_SoC
			class/hwmon/hwmon0/power2_input 9000000`, "", "50 69 none"},
		"Grace": {`
			class/thermal/thermal_zone0/type acpitz
			class/thermal/thermal_zone0/device/description Thermal Zone Skt0 TJMax
			class/thermal/thermal_zone0/temp 52400
			class/thermal/thermal_zone1/type acpitz
			class/thermal/thermal_zone1/device/description Thermal Zone Skt0 TLimit
			class/thermal/thermal_zone1/temp 90000
			class/hwmon/hwmon1/name power_meter
			class/hwmon/hwmon1/device/power1_oem_info Module Power Socket 0
			class/hwmon/hwmon1/device/power1_average 700000000
			class/hwmon/hwmon2/name power_meter
			class/hwmon/hwmon2/device/power1_oem_info CPU Power Socket 0
			class/hwmon/hwmon2/device/power1_average 88000000`, "", "52.4 88 none"},
		"sensors of other things": {`
			class/hwmon/hwmon0/name nvme
			class/hwmon/hwmon0/temp1_label Ambient
			class/hwmon/hwmon0/temp1_input 40000
			class/hwmon/hwmon1/name power_meter
			class/hwmon/hwmon1/device/power1_average 3000000000
			class/thermal/thermal_zone0/type acpitz
			class/thermal/thermal_zone0/temp 27800`, "", "none none none"},
		"a virtual machine": {"", "", "none none none"},
	} {
		t.Run(name, func(t *testing.T) {
			tree, start := hosttest.New(t, c.before), time.Now()
			all := []sensor{cpuTemperature(tree.Root), cpuPower(tree.Root), inletTemperature(tree.Root)}
			read := func(now time.Time) (figures []any) {
				for _, sensor := range all {
					if sensor == nil {
						figures = append(figures, "none")
						continue
					}
					value, err := sensor(now)
					tree.Must(err)
					figures = append(figures, value)
				}
				return figures
			}
			read(start)
			tree.Write(c.after)
			hosttest.Want(t, c.want, read(start.Add(2*time.Second))...)
		})
	}
}

func TestOnePackageDoesNotPassForAll(t *testing.T) {
	tree := hosttest.New(t, intel)
	tree.Remove("class/powercap/intel-rapl:1/energy_uj")
	if watts, err := cpuPower(tree.Root)(time.Now()); watts != nil || err == nil {
		t.Errorf("got %v, %v; want an error", watts, err)
	}
}
