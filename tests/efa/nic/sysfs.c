// The few files of /sys that libfabric reads about an EFA NIC. SYSFS_PATH sends it here.
#include <sys/stat.h>

#include "nic.h"

static void make_folder(const char *path) {
  if (mkdir(path, 0700)) die("make %s/%s: %m", folder(), path);
}

static void make_link(const char *parent, const char *name, const char *target) {
  char path[128];
  snprintf(path, sizeof path, "%s/%s", parent, name);
  if (symlink(target, path)) die("make %s/%s: %m", folder(), path);
}

void make_sysfs(void) {
  static const char *const folders[] = {
      "sys",         "sys/class",   "sys/class/infiniband", "sys/class/infiniband_verbs", "sys/devices",
      "sys/bus",     "sys/bus/pci", "sys/bus/pci/drivers",  "sys/bus/pci/drivers/efa",
  };
  if (chdir(folder())) die("enter %s: %m", folder());
  for (size_t i = 0; i < sizeof folders / sizeof *folders; i++) make_folder(folders[i]);

  FILE *version = fopen("sys/class/infiniband_verbs/abi_version", "w");
  if (!version || fputs("6\n", version) < 0 || fclose(version)) die("write abi_version: %m");

  for (int nic = 0; nic < nic_count(); nic++) {
    char device[48], class[48], from_class[64];
    snprintf(device, sizeof device, "sys/devices/0000:5%d:00.0", nic);
    snprintf(class, sizeof class, "sys/class/infiniband/efa_%d", nic);
    snprintf(from_class, sizeof from_class, "../../../../%s", device);
    make_folder(device);
    make_folder(class);
    make_link(device, "driver", "../../bus/pci/drivers/efa");
    make_link(class, "device", from_class);
  }
}
