// Prints what Go finds in each tarball or zip file that a line of standard input names: a line of JSON with the
// members, or null if Go fails.
package main

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
)

type member struct {
	Name, Content []byte
	Kind, Details string
}

func listTar(path string) ([]member, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	kinds := map[byte]string{'1': "hard link", '2': "symlink", '3': "special", '4': "special", '5': "directory", '6': "special"}
	members := []member{}
	for reader := tar.NewReader(file); ; {
		header, err := reader.Next()
		if err == io.EOF {
			return members, nil
		} else if err != nil {
			return nil, err
		} else if header.Typeflag == tar.TypeXGlobalHeader {
			continue
		}
		kind, content := kinds[header.Typeflag], []byte(header.Linkname)
		if kind == "" {
			kind = "file"
			if content, err = io.ReadAll(reader); err != nil {
				return nil, err
			}
		}
		details := fmt.Sprint(header.Mode, header.Uid, header.Gid, header.Uname, header.ModTime.UnixNano(), header.Xattrs)
		members = append(members, member{[]byte(header.Name), content, kind, details})
	}
}

func listZip(path string) ([]member, error) {
	reader, err := zip.OpenReader(path)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	members := []member{}
	for _, file := range reader.File {
		opened, err := file.Open()
		if err != nil {
			return nil, err
		}
		content, err := io.ReadAll(opened)
		if err != nil {
			return nil, err
		}
		kind := "file"
		if file.Mode().IsDir() {
			kind = "directory"
		}
		details := fmt.Sprint(file.Mode(), file.Method, file.Modified.Unix(), file.Comment, reader.Comment)
		members = append(members, member{[]byte(file.Name), content, kind, details})
	}
	return members, nil
}

func main() {
	for paths := bufio.NewScanner(os.Stdin); paths.Scan(); {
		list := listTar
		if strings.HasSuffix(paths.Text(), ".zip") {
			list = listZip
		}
		members, _ := list(paths.Text())
		json.NewEncoder(os.Stdout).Encode(members)
	}
}
