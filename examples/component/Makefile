# Builds the plugin against an installed mpool.
mpool_shm.so: mpool_shm.c
	$(CC) $(CFLAGS) -shared -fPIC -o $@ $< $$(pkg-config --cflags --libs mpool)
