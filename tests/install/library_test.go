package install

import "testing"

// The version and flags are TestGoInstall's, so that the two share one build.
func TestGoGetFromAnotherModule(t *testing.T) {
	sh := newShell(t)
	sh.checkOut()
	sh.run(`mkdir user
		cp checkout/examples/prefixsum/main.go user
		cd checkout
		go mod download
		git init -q
		git add .
		git -c user.name=test -c user.email=test@example.invalid -c commit.gpgSign=false commit -qm Test
		git -c tag.gpgSign=false tag v0.9.8`)
	sh.with("GOPROXY=file://"+sh.run("go env GOMODCACHE")+"/cache/download", "GOMODCACHE="+sh.dir+"/modules", "GOBIN="+sh.dir+"/bin",
		"GOPRIVATE="+module, "GOSUMDB=off", "GOFLAGS=-trimpath -modcacherw", "GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://"+sh.dir+"/checkout.insteadOf", "GIT_CONFIG_VALUE_0=https://"+module,
	).run(`cd user
		go mod init example.invalid/user
		go get ` + module + `/collective@v0.9.8
		go install .
		go install ` + module + `/cmd/weft@v0.9.8`)
	sh.run("rm -rf checkout modules; bin/weft run -n 3 -- bin/user", "rank 0: [1 1]", "rank 2: [3 6]")
}
