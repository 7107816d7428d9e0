package fabric

// #include "calls.h"
import "C"

import (
	"errors"
	"fmt"
)

// Fabric is an open fi_fabric.
type Fabric struct {
	entry entry
	nic   *NIC
	fid   *C.struct_fid_fabric
}

// Open opens the NIC's fabric.
func (n *NIC) Open() (*Fabric, error) {
	if n.info == nil {
		return nil, n.failed("open fabric", errors.New("its discovery is closed"))
	}
	var fid *C.struct_fid_fabric
	attempt := n.opening()
	if err := check("fi_fabric", C.fi_fabric(n.info.fabric_attr, &fid, nil)); err != nil {
		return nil, attempt.failed("open fabric", err)
	}
	f := &Fabric{nic: n, fid: fid}
	f.entry.enter(KindFabric, n.Name)
	return f, nil
}

// Close closes the fabric, after its domains.
func (f *Fabric) Close() error {
	return f.entry.leave(func() error { return closeFID(&f.fid.fid) })
}

// Domain is an open fi_domain.
type Domain struct {
	entry  entry
	nic    *NIC
	fabric *Fabric
	fid    *C.struct_fid_domain
}

// OpenDomain opens a domain on the fabric's NIC. A fabric may have several.
func (f *Fabric) OpenDomain() (*Domain, error) {
	if err := f.entry.usable(); err != nil {
		return nil, f.nic.failed("open domain", err)
	}
	var fid *C.struct_fid_domain
	attempt := f.nic.opening()
	if err := check("fi_domain", C.fi_domain(f.fid, f.nic.info, &fid, nil)); err != nil {
		if f.nic.Provider == "cxi" && getenv("SLINGSHOT_VNIS") == "" {
			err = fmt.Errorf("%w: this job has no Slingshot VNI; launch it with one (srun --network=single_node_vni,job_vni) or enable the default CXI service", err)
		}
		return nil, attempt.failed("open domain", err)
	}
	d := &Domain{nic: f.nic, fabric: f, fid: fid}
	d.entry.enter(KindDomain, f.nic.Name, &f.entry)
	return d, nil
}

// Close closes the domain, after everything that was opened in it.
func (d *Domain) Close() error {
	return d.entry.leave(func() error { return closeFID(&d.fid.fid) })
}

func closeFID(fid *C.struct_fid) error { return check("fi_close", C.fi_close(fid)) }

func (n *NIC) failed(operation string, cause error) error {
	return fmt.Errorf("%s on %s (%s): %w", operation, n.Name, n.Provider, cause)
}
