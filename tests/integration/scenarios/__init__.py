"""All of site.yml, from an empty hypervisor to guests that answer."""
