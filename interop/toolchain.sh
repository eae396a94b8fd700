# shellcheck shell=bash
# Sourced by `run` and `lint`: where things go, and how the clients and the virtual environment are made.

interop=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
target=$(realpath --canonicalize-missing "${CARGO_TARGET_DIR:-$interop/../target}")
build=$target/interop
cache=${XDG_CACHE_HOME:-$HOME/.cache}/ringmill
jdk=${JAVA_HOME:+$JAVA_HOME/bin/}
export PYTHONPYCACHEPREFIX=$build/pycache

die() {
    echo "interop: $1" >&2
    exit 1
}

# usage: require COMMAND HOW_TO_GET_IT
require() {
    command -v "$1" >/dev/null || die "$1 is not installed ($2)"
}

require_toolchains() {
    require "${jdk}java" "Debian: apt-get install default-jdk-headless"
    require "${jdk}javac" "Debian: apt-get install default-jdk-headless"
    require mvn "Debian: apt-get install maven"
    require go "see interop/clients/go/go.mod for the oldest version that will do"
    require python3 "Debian: apt-get install python3-venv"
    require node "Debian: apt-get install nodejs"
    require npm "Debian: apt-get install npm"
}

fingerprint() { sha256sum "$1" | head -c 12; }

# Prints the directory of a virtual environment that holds the packages of a requirements file.
python_environment() {
    local venv
    venv=$cache/venv-$(fingerprint "$1")
    if [[ ! -e $venv/complete || ! -x $venv/bin/python ]]; then
        python3 -m venv --clear "$venv" >/dev/null 2>&1 ||
            die "python3 cannot make a virtual environment (Debian: apt-get install python3-venv)"
        "$venv/bin/pip" install --quiet --disable-pip-version-check --requirement "$1" >&2 ||
            die "pip could not install $1"
        touch "$venv/complete"
    fi
    echo "$venv"
}

# usage: java_jars PROFILE [POM]
# Prints the directory that holds the jars of one profile of a pom, by default the Java client's.
java_jars() {
    local pom=${2:-$interop/clients/java/pom.xml} jars
    jars=$cache/java-$1-$(fingerprint "$pom")
    if [[ ! -e $jars/complete ]]; then
        rm -rf "$jars"
        mvn --batch-mode --quiet --file "$pom" --activate-profiles "$1" \
            dependency:copy-dependencies "-DoutputDirectory=$jars" >&2 ||
            die "Maven could not fetch the jars of profile $1"
        touch "$jars/complete"
    fi
    echo "$jars"
}

# usage: compile_java NAME JARS JAVAC_ARG...
compile_java() {
    local out=$build/$1
    rm -rf "$out"
    mkdir -p "$out"
    ln -s "$2" "$out/jars"
    "${jdk}javac" -J-XX:TieredStopAtLevel=1 --release 17 -cp "$2/*" -d "$out/classes" "${@:3}"
}

# usage: build_java_client VERSION [JAVAC_FLAG]...
build_java_client() {
    local jars
    jars=$(java_jars "$1")
    compile_java "java-$1" "$jars" "${@:2}" \
        "$interop"/clients/java/{common,"$1"}/ringmill/interop/*.java
}

# usage: build_streams [JAVAC_FLAG]...
build_streams() {
    local jars
    jars=$(java_jars streams)
    compile_java streams "$jars" "$@" "$interop"/clients/java/streams/ringmill/interop/*.java
}

# usage: build_flink [JAVAC_FLAG]...
build_flink() {
    local jars
    jars=$(java_jars flink)
    compile_java flink "$jars" "$@" "$interop"/clients/java/flink/ringmill/interop/*.java
}

# usage: build_connector [JAVAC_FLAG]...
build_connector() {
    local sources=$interop/clients/java/connect jars
    jars=$("$interop/kafka/kafka" classpath)
    compile_java connect "${jars%/*}" -proc:none "$@" "$sources"/ringmill/interop/*.java
    cp -r "$sources/META-INF" "$build/connect/classes"
}

# usage: build_spring_boot [JAVAC_FLAG]...
build_spring_boot() {
    local sources=$interop/clients/spring-boot jars
    jars=$(java_jars spring-boot "$sources/pom.xml")
    compile_java spring-boot "$jars" "$@" "$sources"/ringmill/interop/*.java
}

link_mirror_maker() {
    local jars
    jars=$(java_jars mirror-maker "$interop/mirror-maker/pom.xml")
    mkdir -p "$build/mirror-maker"
    ln -sfn "$jars" "$build/mirror-maker/jars"
}

old_kafka_jars() { java_jars kafka-2.8 "$interop/kafka-2.8/pom.xml"; }

# Node looks for packages beside the sources, so those are copied to where the packages are linked.
build_kafkajs() {
    local sources=$interop/clients/kafkajs out=$build/kafkajs packages
    packages=$cache/node-$(fingerprint "$sources/package-lock.json")
    if [[ ! -e $packages/complete ]]; then
        mkdir -p "$packages"
        cp "$sources"/package{,-lock}.json "$packages"
        (cd "$packages" && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error >&2) ||
            die "npm could not install the packages of $sources"
        touch "$packages/complete"
    fi
    rm -rf "$out"
    mkdir -p "$out"
    cp "$sources"/*.{js,json} "$out"
    ln -s "$packages/node_modules" "$out/node_modules"
}
