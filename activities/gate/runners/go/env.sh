case " $GOFLAGS " in *" -v "*) note "Go is verbose" ;; esac
# -count keeps Go from repeating a result that it has cached.
export GOFLAGS="$GOFLAGS -count=1 -v"
if uses "go test" go.mod go.work; then shim go; fi
