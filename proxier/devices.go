package proxier

import (
	"context"

	"github.com/ipvs-proxy/ipvs-proxy/proxier/feature"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
)

// featureDevices keeps the network devices of features as the features want them.
type featureDevices struct {
	// exists has, for each device whose last write has succeeded, whether that write was a creation.
	exists map[feature.Device]bool
	failed retries[feature.Device]
	// write is writeDevice, except in a dry run.
	write func(feature.DeviceWish) error
}

func writeDevice(wish feature.DeviceWish) error {
	if wish.Wanted {
		return wish.Device.Ensure()
	}
	return wish.Device.Delete()
}

// keep creates and deletes the devices that are not known to be as wanted.
func (d *featureDevices) keep(r *round, all features) {
	for _, f := range all {
		for _, wish := range f.Devices() {
			if exists, known := d.exists[wish.Device]; known && exists == wish.Wanted {
				continue
			}
			if err := d.write(wish); err != nil {
				delete(d.exists, wish.Device)
				d.failed.add(wish.Device, err)
				r.fail(metrics.Addresses, nil, d.failed.backoffs[wish.Device])
				continue
			}
			d.failed.remove(wish.Device)
			d.exists[wish.Device] = wish.Wanted
		}
	}
}

// created lists the devices that should exist by now.
func (d *featureDevices) created() (devices []feature.Device) {
	for device, exists := range d.exists {
		if exists {
			devices = append(devices, device)
		}
	}
	return devices
}

// isDamaged counts a failed read as "not damaged".
func isDamaged(device feature.Device) bool {
	intact, err := device.Intact()
	return err == nil && !intact
}

// auditFeatureDevices has the next sync mend the devices that are damaged. The watchdog runs it, rather than the slower
// periodic audit, because udev may overwrite a new device's rp_filter just after we have set it.
func (w worker) auditFeatureDevices(ctx context.Context, devices []feature.Device) error {
	for _, device := range devices {
		intact, err := device.Intact()
		if err != nil {
			return err
		}
		if !intact {
			w.post(ctx, func(p *Proxier) { p.mendDevice(device) })
		}
	}
	return nil
}

func (p *Proxier) mendDevice(device feature.Device) {
	if p.devices.exists[device] {
		delete(p.devices.exists, device)
		p.repaired(metrics.Addresses, 1, "the device "+device.Name())
		p.wake.Raise()
	}
}
